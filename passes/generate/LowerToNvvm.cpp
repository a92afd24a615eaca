// Upstream's convert-gpu-to-nvvm would call libdevice even for a square root,
// and so need the CUDA toolkit for every model. This applies its patterns only
// to the gpu dialect and to the functions that are left without an instruction.
#include "passes/Passes.h"

#include "mlir/Conversion/GPUToNVVM/GPUToNVVMPass.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Transforms/DialectConversion.h"

namespace hpc {
#define GEN_PASS_DEF_LOWERTONVVM
#include "passes/Passes.h.inc"

namespace {

namespace gpu = mlir::gpu;
namespace math = mlir::math;

struct LowerToNvvmPass : impl::LowerToNvvmBase<LowerToNvvmPass> {
  void runOnOperation() override {
    mlir::LLVMTypeConverter converter(&getContext());
    mlir::configureGpuToNVVMTypeConverter(converter);
    mlir::RewritePatternSet list(&getContext());
    mlir::populateGpuToNVVMConversionPatterns(converter, list);
    const mlir::FrozenRewritePatternSet patterns(std::move(list));

    mlir::ConversionTarget target(getContext());
    target.markUnknownOpDynamicallyLegal([](auto) { return true; });
    target.addIllegalDialect<gpu::GPUDialect>();
    target.addLegalOp<gpu::GPUModuleOp>();
    target.addIllegalOp<mlir::arith::RemFOp, math::CosOp, math::ErfOp,
                        math::ExpM1Op, math::ExpOp, math::Log1pOp, math::LogOp,
                        math::PowFOp, math::SinOp, math::TanhOp>();
    mlir::Block *body = getOperation().getBody();
    for (auto module : llvm::to_vector(body->getOps<gpu::GPUModuleOp>())) {
      if (failed(mlir::applyPartialConversion(module, target, patterns)))
        return signalPassFailure();
      body->getOperations().splice(module->getIterator(),
                                   module.getBody()->getOperations());
      module.erase();
    }
  }
};

} // namespace
} // namespace hpc
