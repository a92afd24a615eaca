// hpc-emulate-kernels IN.mlir OUT.so
//
// Compiles what `hpc-opt --device cuda --emit kernels` writes for the host.
// Each kernel becomes `void NAME(void **parameters)`, the work of one thread,
// and calls the functions of test/cuda/emulation/Intrinsics.h. Blocks run one
// at a time, so their shared memory stays a global.
#include "compiler/MachineCode.h"
#include "compiler/Pipeline.h"
#include "runtime/support/Error.h"

#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/IR/ImplicitLocOpBuilder.h"
#include "mlir/Parser/Parser.h"

#include <fstream>

namespace {

namespace LLVM = mlir::LLVM;
using mlir::Operation;
using mlir::Value;

constexpr const char *prelude = R"(
  llvm.func @emulatedThreadId(i32) -> i32
  llvm.func @emulatedBlockId(i32) -> i32
  llvm.func @emulatedBarrier() attributes {convergent}
  llvm.func @emulatedShuffleXor(i32, i32) -> i32 attributes {convergent}
  // A GPU faults on a misaligned access, which x86 would let pass.
  llvm.func internal @checkAlignment(%address: !llvm.ptr, %bytes: i32) {
    %low = llvm.ptrtoint %address : !llvm.ptr to i32
    %rest = llvm.urem %low, %bytes : i32
    %zero = llvm.mlir.constant(0 : i32) : i32
    %aligned = llvm.icmp "eq" %rest, %zero : i32
    llvm.cond_br %aligned, ^aligned, ^misaligned
  ^misaligned:
    "llvm.intr.trap"() : () -> ()
    llvm.unreachable
  ^aligned:
    llvm.return
  })";

class HostModule {
public:
  explicit HostModule(mlir::MLIRContext &context)
      : module(mlir::parseSourceString<mlir::ModuleOp>(prelude, &context)),
        b(mlir::UnknownLoc::get(&context), &context) {}

  void add(mlir::ModuleOp kernels) {
    kernels.walk([&](Operation *op) {
      b.setInsertionPoint(op);
      replaceGpuOp(op);
    });
    kernels.walk([&](Operation *op) {
      b.setInsertionPointToEnd(module->getBody());
      if (auto kernel = llvm::dyn_cast<mlir::FunctionOpInterface>(op))
        addKernel(kernel);
      else if (llvm::isa<LLVM::GlobalOp>(op))
        b.clone(*op);
    });
  }

  std::string compile() {
    mlir::PassManager manager(module->getContext());
    hpc::addKernelLowering(manager, hpc::Backend::Cpu);
    if (failed(manager.run(*module)))
      throw hpc::Error("cannot lower the kernels");
    return hpc::buildSharedObject(*module, hpc::Isa::Avx2);
  }

private:
  Value number(int64_t value) {
    return b.create<LLVM::ConstantOp>(b.getI32Type(), value);
  }

  Value call(llvm::StringRef name, mlir::ValueRange arguments) {
    return b
        .create<LLVM::CallOp>(module->lookupSymbol<LLVM::LLVMFuncOp>(name),
                              arguments)
        .getResult();
  }

  /// By name, since the gpu dialect's header is slow to compile.
  void replaceGpuOp(Operation *op) {
    const llvm::StringRef name = op->getName().getStringRef();
    if (name == "gpu.thread_id" || name == "gpu.block_id") {
      Value id =
          call(name == "gpu.block_id" ? "emulatedBlockId" : "emulatedThreadId",
               number(0));
      Value wide = b.create<LLVM::ZExtOp>(b.getI64Type(), id);
      op->replaceAllUsesWith(
          b.create<mlir::UnrealizedConversionCastOp>(b.getIndexType(), wide));
    } else if (name == "gpu.shuffle") {
      op->getResult(0).replaceAllUsesWith(
          call("emulatedShuffleXor", op->getOperands().take_front(2)));
    } else if (name == "gpu.barrier") {
      call("emulatedBarrier", {});
    } else if (name == "gpu.return") {
      b.create<LLVM::ReturnOp>(mlir::ValueRange());
    } else {
      checkAccess<LLVM::LoadOp>(op);
      checkAccess<LLVM::StoreOp>(op);
      return;
    }
    op->erase();
  }

  template <typename Access>
  void checkAccess(Operation *op) {
    if (auto access = llvm::dyn_cast<Access>(op);
        access && access.getAlignment())
      call("checkAlignment",
           {access.getAddr(), number(*access.getAlignment())});
  }

  void addKernel(mlir::FunctionOpInterface kernel) {
    const mlir::Type pointer = b.getType<LLVM::LLVMPointerType>();
    auto function = b.create<LLVM::LLVMFuncOp>(
        kernel.getName(),
        LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), pointer));
    mlir::Block *body = function.addEntryBlock(b);
    b.setInsertionPointToStart(body);
    for (mlir::BlockArgument parameter : kernel.getArguments()) {
      Value entry =
          b.create<LLVM::GEPOp>(pointer, pointer, body->getArgument(0),
                                number(parameter.getArgNumber()));
      Value address = b.create<LLVM::LoadOp>(pointer, entry);
      parameter.replaceAllUsesWith(
          b.create<LLVM::LoadOp>(parameter.getType(), address));
    }
    body->getOperations().splice(body->end(), kernel.front().getOperations());
  }

  mlir::OwningOpRef<mlir::ModuleOp> module;
  mlir::ImplicitLocOpBuilder b;
};

} // namespace

int main(int argc, char **argv) {
  try {
    if (argc != 3)
      throw hpc::Error("usage: hpc-emulate-kernels IN.mlir OUT.so");
    mlir::DialectRegistry registry;
    hpc::registerDialects(registry);
    mlir::MLIRContext context(registry, mlir::MLIRContext::Threading::DISABLED);
    HostModule host(context);
    const auto kernels =
        mlir::parseSourceFile<mlir::ModuleOp>(argv[1], &context);
    if (!kernels)
      throw hpc::Error("cannot parse {}", argv[1]);
    host.add(*kernels);
    if (!(std::ofstream(argv[2], std::ios::binary) << host.compile()).flush())
      throw hpc::Error("cannot write {}", argv[2]);
    return 0;
  } catch (const std::exception &error) {
    fmt::print(stderr, "hpc-emulate-kernels: error: {}\n", error.what());
    return 1;
  }
}
