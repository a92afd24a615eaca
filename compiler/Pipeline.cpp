#include "compiler/Pipeline.h"

#include "dialects/exec/Ops.h"
#include "passes/Passes.h"

#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/FuncToLLVM/ConvertFuncToLLVMPass.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/MathToLibm/MathToLibm.h"
#include "mlir/Conversion/ReconcileUnrealizedCasts/ReconcileUnrealizedCasts.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Conversion/UBToLLVM/UBToLLVM.h"
#include "mlir/Conversion/VectorToLLVM/ConvertVectorToLLVMPass.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/Dialect/Vector/IR/VectorOps.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

namespace hpc {

void registerDialects(mlir::DialectRegistry &registry) {
  registry.insert<HpcDialect, exec::ExecDialect, mlir::arith::ArithDialect,
                  mlir::func::FuncDialect, mlir::LLVM::LLVMDialect,
                  mlir::math::MathDialect, mlir::scf::SCFDialect,
                  mlir::vector::VectorDialect>();
  mlir::registerBuiltinDialectTranslation(registry);
  mlir::registerLLVMDialectTranslation(registry);
}

void registerPasses() {
  registerHpcPasses();
  mlir::registerTransformsPasses();
}

/// Two registers, so that the latency of one hides behind the other.
static int64_t lanesFor(Isa arch) { return arch == Isa::Avx512 ? 32 : 16; }

void addStage(mlir::OpPassManager &manager, Stage stage,
              const CompileOptions &options) {
  auto onFunctions = [&](auto... passes) {
    (manager.addNestedPass<mlir::func::FuncOp>(std::move(passes)), ...);
  };
  auto cleanUp = [&] {
    onFunctions(mlir::createCanonicalizerPass(), mlir::createCSEPass());
  };
  switch (stage) {
  case Stage::Imported:
    manager.addPass(createVerifyProgram());
    return;
  case Stage::Sharded:
    cleanUp();
    onFunctions(createSinkReshapes(), createRaiseAttention(),
                createSimplifyAttention(), createDecompose());
    cleanUp();
    if (options.tp > 1) {
      onFunctions(createSplitProjections());
      cleanUp();
    }
    manager.addPass(createFormMesh({options.tp}));
    manager.addPass(createChoosePlacements(
        {options.sp, llvm::to_vector_of<std::string>(options.shard)}));
    onFunctions(createPropagate());
    return;
  case Stage::Ranks:
    onFunctions(createPartition());
    cleanUp();
    return;
  case Stage::Exec:
    onFunctions(createFuse());
    manager.addPass(createGenerate({lanesFor(options.arch)}));
    onFunctions(createBufferize(), createPlanMemory());
    return;
  }
}

void addKernelLowering(mlir::OpPassManager &manager) {
  manager.addPass(createApproximateMath());
  manager.addPass(mlir::createConvertMathToLLVMPass());
  // What is left has neither a polynomial nor an intrinsic, such as erf in f64.
  manager.addPass(mlir::createConvertMathToLibmPass());
  manager.addPass(mlir::createSCFToControlFlowPass());
  manager.addPass(mlir::createConvertVectorToLLVMPass());
  manager.addPass(mlir::createArithToLLVMConversionPass());
  manager.addPass(mlir::createUBToLLVMConversionPass());
  manager.addPass(mlir::createConvertControlFlowToLLVMPass());
  manager.addPass(mlir::createConvertFuncToLLVMPass());
  manager.addPass(mlir::createReconcileUnrealizedCastsPass());
}

} // namespace hpc
