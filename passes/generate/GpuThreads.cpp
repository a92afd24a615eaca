#include "passes/generate/GpuThreads.h"

#include "passes/generate/GpuKernel.h"

#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/GPU/IR/GPUDialect.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/SCF/IR/SCF.h"

namespace hpc {

namespace arith = mlir::arith;
namespace gpu = mlir::gpu;
namespace LLVM = mlir::LLVM;
namespace scf = mlir::scf;

/// In each block's shared memory: 64 bits for each warp.
constexpr llvm::StringLiteral warpTotalsName = "warp_totals";
constexpr unsigned sharedAddressSpace = 3;

void registerGpuDialect(mlir::DialectRegistry &registry) {
  registry.insert<gpu::GPUDialect>();
}

mlir::FlatSymbolRefAttr enterNewGpuModule(mlir::OpBuilder &builder) {
  const Location location = builder.getUnknownLoc();
  auto module = builder.create<gpu::GPUModuleOp>(location, "gpu");
  builder.setInsertionPointToEnd(module.getBody());
  builder.create<LLVM::GlobalOp>(
      location,
      LLVM::LLVMArrayType::get(builder.getI64Type(), mostGpuThreads / warpSize),
      /*isConstant=*/false, LLVM::Linkage::Internal, warpTotalsName,
      mlir::Attribute(), /*alignment=*/8, sharedAddressSpace);
  return mlir::FlatSymbolRefAttr::get(module);
}

GpuGrid gridOf(Operation *kernel) {
  auto function = llvm::dyn_cast_if_present<gpu::GPUFuncOp>(kernel);
  if (!function)
    return {};
  return {function.getKnownGridSize()->front(),
          function.getKnownBlockSize()->front()};
}

GpuThreads::GpuThreads(mlir::ImplicitLocOpBuilder &b, StringRef name,
                       ArrayRef<Type> parameters, GpuGrid grid)
    : b(b) {
  auto kernel =
      b.create<gpu::GPUFuncOp>(name, b.getFunctionType(parameters, {}));
  function = kernel;
  kernel->setAttr(gpu::GPUDialect::getKernelFuncAttrName(), b.getUnitAttr());
  auto alongX = [&](int64_t size) {
    return b.getDenseI32ArrayAttr({static_cast<int32_t>(size), 1, 1});
  };
  kernel.setKnownGridSizeAttr(alongX(grid.blocks));
  kernel.setKnownBlockSizeAttr(alongX(grid.threads));
  b.setInsertionPointToStart(&kernel.front());
  block = b.create<arith::IndexCastUIOp>(
      b.getI64Type(), b.create<gpu::BlockIdOp>(gpu::Dimension::x));
  thread = b.create<arith::IndexCastUIOp>(
      b.getI64Type(), b.create<gpu::ThreadIdOp>(gpu::Dimension::x));
  b.setInsertionPoint(b.create<gpu::ReturnOp>());
}

Value GpuThreads::parameter(int64_t index) const {
  return function->getRegion(0).getArgument(index);
}

void GpuThreads::markReadOnly(int64_t index) {
  for (const StringRef name : {LLVM::LLVMDialect::getNoAliasAttrName(),
                               LLVM::LLVMDialect::getReadonlyAttrName()})
    cast<gpu::GPUFuncOp>(function).setArgAttr(index, name, b.getUnitAttr());
}

void GpuThreads::barrier() { b.create<gpu::BarrierOp>(); }

Value GpuThreads::allReduce(Value scalar, int64_t width, Combine combine) {
  // A butterfly: partners combine the same two values, so all agree.
  for (int64_t mask = std::min(width, warpSize) / 2; mask > 0; mask /= 2)
    scalar = combine(scalar, shuffle(scalar, mask));
  if (width <= warpSize)
    return scalar;

  Value warp = b.create<arith::DivUIOp>(thread, number(warpSize));
  Value lane = b.create<arith::RemUIOp>(thread, number(warpSize));
  // The totals of the reduction before may still be read.
  barrier();
  b.create<scf::IfOp>(
      b.create<arith::CmpIOp>(arith::CmpIPredicate::eq, lane, number(0)),
      [&](mlir::OpBuilder &, Location) {
        b.create<LLVM::StoreOp>(scalar, totalOfWarp(warp));
        b.create<scf::YieldOp>();
      });
  barrier();
  const int64_t warps = width / warpSize;
  Value source =
      b.create<arith::OrIOp>(b.create<arith::AndIOp>(warp, number(-warps)),
                             b.create<arith::AndIOp>(lane, number(warps - 1)));
  return allReduce(
      b.create<LLVM::LoadOp>(scalar.getType(), totalOfWarp(source)), warps,
      combine);
}

/// The instruction moves 32 bits.
Value GpuThreads::shuffle(Value scalar, int64_t laneMask) {
  const Type type = scalar.getType();
  const unsigned bits = type.getIntOrFloatBitWidth();
  const Type word = b.getI32Type();
  const Type integer = b.getIntegerType(bits);
  auto move = [&](Value value) -> Value {
    return b
        .create<gpu::ShuffleOp>(value, number(laneMask, 32),
                                number(warpSize, 32), gpu::ShuffleMode::XOR)
        .getShuffleResult();
  };
  Value raw = b.createOrFold<arith::BitcastOp>(integer, scalar);
  auto moveLowWord = [&](Value value) -> Value {
    return b.create<arith::ExtUIOp>(
        integer, move(b.create<arith::TruncIOp>(word, value)));
  };
  if (bits < 32) {
    raw = b.create<arith::TruncIOp>(integer,
                                    move(b.create<arith::ExtUIOp>(word, raw)));
  } else if (bits == 32) {
    raw = move(raw);
  } else {
    Value high = moveLowWord(b.create<arith::ShRUIOp>(raw, number(32)));
    high = b.create<arith::ShLIOp>(high, number(32));
    raw = b.create<arith::OrIOp>(high, moveLowWord(raw));
  }
  return b.createOrFold<arith::BitcastOp>(type, raw);
}

Value GpuThreads::totalOfWarp(Value warp) {
  const Type pointer = b.getType<LLVM::LLVMPointerType>(sharedAddressSpace);
  return b.create<LLVM::GEPOp>(
      pointer, b.getI64Type(),
      b.create<LLVM::AddressOfOp>(pointer, warpTotalsName), warp);
}

Value GpuThreads::number(int64_t value, unsigned bits) {
  return b.create<arith::ConstantOp>(
      b.getIntegerAttr(b.getIntegerType(bits), value));
}

} // namespace hpc
