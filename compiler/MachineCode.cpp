#include "compiler/MachineCode.h"

#include "compiler/LlvmTarget.h"
#include "runtime/support/Error.h"

#include "lld/Common/Driver.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/FileUtilities.h"
#include "llvm/Support/MemoryBuffer.h"
#include "llvm/Support/TargetSelect.h"

LLD_HAS_DRIVER(elf)

namespace hpc {

namespace {

/// The loops are vectorised already. What is left is to tidy index arithmetic,
/// and LLVM's full pipeline would take many times as long for no gain.
constexpr const char *cpuPasses =
    "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,"
    "loop-mssa(loop-rotate,licm),simplifycfg)";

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

void writeObject(LlvmTarget &target, const char *path) {
  std::error_code error;
  llvm::raw_fd_ostream stream(path, error);
  if (!error) {
    target.write(stream, llvm::CodeGenFileType::ObjectFile);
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
  llvm::InitializeNativeTarget();
  llvm::InitializeNativeTargetAsmPrinter();
  LlvmTarget target(kernels, "x86_64-unknown-linux-gnu",
                    arch == Isa::Avx512 ? "x86-64-v4" : "x86-64-v3", "");
  target.optimize(cpuPasses);

  ScratchFile object("o");
  ScratchFile library("so");
  writeObject(target, object.path());
  link(object.path(), library.path());
  auto bytes = llvm::MemoryBuffer::getFile(library.path());
  if (!bytes)
    throw Error("cannot read {}: {}", library.path(),
                bytes.getError().message());
  return (*bytes)->getBuffer().str();
}

} // namespace hpc
