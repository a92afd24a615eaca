#include "compiler/LlvmTarget.h"

#include "runtime/support/Error.h"

#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Target/TargetMachine.h"

namespace hpc {

LlvmTarget::LlvmTarget(mlir::ModuleOp kernels, llvm::StringRef triple,
                       llvm::StringRef processor, llvm::StringRef features)
    : module(mlir::translateModuleToLLVMIR(kernels, context, "kernels")) {
  if (!module)
    throw Error("cannot translate the generated kernels to LLVM IR");
  module->setTargetTriple(llvm::Triple(triple));
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(module->getTargetTriple(), problem);
  if (!target)
    throw Error("LLVM cannot generate code for {}: {}", triple.str(), problem);
  machine.reset(target->createTargetMachine(
      module->getTargetTriple(), processor, features, {}, llvm::Reloc::PIC_));
  module->setDataLayout(machine->createDataLayout());
}

LlvmTarget::~LlvmTarget() = default;

void LlvmTarget::optimize(llvm::StringRef pipeline) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(machine.get());
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(*module, modules);
}

void LlvmTarget::write(llvm::raw_pwrite_stream &stream,
                       llvm::CodeGenFileType type) {
  llvm::legacy::PassManager passes;
  machine->addPassesToEmitFile(passes, stream, nullptr, type);
  passes.run(*module);
}

} // namespace hpc
