#include "compiler/MachineCode.h"

#include "runtime/support/Error.h"

#include "lld/Common/Driver.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/IR/Module.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/TargetSelect.h"
#include "llvm/Target/TargetMachine.h"

LLD_HAS_DRIVER(elf)

namespace hpc {

namespace {

std::unique_ptr<llvm::TargetMachine> createTargetMachine(Isa arch) {
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  const llvm::Triple triple("x86_64-unknown-linux-gnu");
  std::string problem;
  const llvm::Target *target =
      llvm::TargetRegistry::lookupTarget(triple, problem);
  if (!target)
    throw Error("LLVM cannot generate x86-64 code: {}", problem);
  return std::unique_ptr<llvm::TargetMachine>(target->createTargetMachine(
      triple, arch == Isa::Avx512 ? "x86-64-v4" : "x86-64-v3", "", {},
      llvm::Reloc::PIC_));
}

/// The loops are vectorised already. What is left is to tidy index arithmetic,
/// and LLVM's full pipeline would take many times as long for no gain.
void optimize(llvm::Module &module, llvm::TargetMachine &machine) {
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager components;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine);
  builder.registerLoopAnalyses(loops);
  builder.registerFunctionAnalyses(functions);
  builder.registerCGSCCAnalyses(components);
  builder.registerModuleAnalyses(modules);
  builder.crossRegisterProxies(loops, functions, components, modules);
  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(
      passes, "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
              "loop-mssa(loop-rotate,licm),simplifycfg)"));
  passes.run(module, modules);
}

/// A file in the temporary folder, for the linker, which takes only paths.
class ScratchFile {
public:
  explicit ScratchFile(llvm::StringRef suffix) {
    if (const std::error_code error =
            llvm::sys::fs::createTemporaryFile("hpc-kernels", suffix, name))
      throw Error("cannot make a temporary file: {}; set TMPDIR to a folder "
                  "that can be written",
                  error.message());
    remover.setFile(name);
  }
  const char *path() { return name.c_str(); }

private:
  llvm::SmallString<128> name;
  llvm::FileRemover remover;
};

void writeObject(llvm::Module &module, llvm::TargetMachine &machine,
                 const char *path) {
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error);
  if (!error) {
    llvm::legacy::PassManager passes;
    machine.addPassesToEmitFile(passes, stream, nullptr,
                                llvm::CodeGenFileType::ObjectFile);
    passes.run(module);
    stream.flush();
    error = stream.error();
    stream.clear_error();
  }
  if (error)
    throw Error("cannot write {}: {}; set TMPDIR to a folder with free space",
                path, error.message());
}

/// Calls to libm stay undefined here, and are bound when the runtime loads it.
void link(const char *object, const char *library) {
  std::string log;
  llvm::raw_string_ostream stream(log);
  const lld::Result result =
      lld::lldMain({"ld.lld", "-shared", "--threads=1", object, "-o", library},
                   stream, stream, {{lld::Gnu, &lld::elf::link}});
  if (result.retCode != 0)
    throw Error("cannot link the generated kernels: {}", log);
}

} // namespace

std::string buildSharedObject(mlir::ModuleOp kernels, Isa arch) {
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module =
      mlir::translateModuleToLLVMIR(kernels, context, "kernels");
  if (!module)
    throw Error("cannot translate the generated kernels to LLVM IR");
  const std::unique_ptr<llvm::TargetMachine> machine =
      createTargetMachine(arch);
  module->setTargetTriple(machine->getTargetTriple());
  module->setDataLayout(machine->createDataLayout());
  optimize(*module, *machine);

  ScratchFile object("o");
  ScratchFile library("so");
  writeObject(*module, *machine, object.path());
  link(object.path(), library.path());
  auto bytes = llvm::MemoryBuffer::getFile(library.path());
  if (!bytes)
    throw Error("cannot read {}: {}", library.path(),
                bytes.getError().message());
  return (*bytes)->getBuffer().str();
}

} // namespace hpc
