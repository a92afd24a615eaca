#pragma once

#include "mlir/IR/BuiltinOps.h"
#include "llvm/IR/LLVMContext.h"
#include "llvm/IR/Module.h"
#include "llvm/Support/CodeGen.h"

namespace llvm {
class TargetMachine;
} // namespace llvm

namespace hpc {

/// The generated kernels as LLVM IR, on their way to one kind of processor.
class LlvmTarget {
public:
  /// `kernels` is of the LLVM dialect. The back end must be initialised.
  LlvmTarget(mlir::ModuleOp kernels, llvm::StringRef triple,
             llvm::StringRef processor, llvm::StringRef features);
  ~LlvmTarget();

  llvm::Module &getModule() { return *module; }
  /// `pipeline` is spelled as for `opt -passes`.
  void optimize(llvm::StringRef pipeline);
  void write(llvm::raw_pwrite_stream &stream, llvm::CodeGenFileType type);

private:
  llvm::LLVMContext context;
  std::unique_ptr<llvm::Module> module;
  std::unique_ptr<llvm::TargetMachine> machine;
};

} // namespace hpc
