#include "compiler/Ptx.h"

#include "compiler/LlvmTarget.h"
#include "runtime/support/Error.h"

#include "mlir/Interfaces/FunctionInterfaces.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "llvm/IRReader/IRReader.h"
#include "llvm/Linker/Linker.h"
#include "llvm/Support/Program.h"
#include "llvm/Support/SourceMgr.h"
#include "llvm/Support/TargetSelect.h"

#include <fmt/ranges.h>

#include <filesystem>

namespace hpc {

namespace {

/// A GPU computes in scalars, and only its loads and stores stay vectors. With
/// the ranges of thread and block numbers, divisions narrow to 32 bits.
constexpr const char *gpuPasses =
    "nvvm-reflect,always-inline,globaldce,"
    "function(scalarize-masked-mem-intrin,scalarizer,sroa,early-cse,"
    "instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(loop-rotate,licm),"
    "correlated-propagation,early-cse<memssa>,adce,simplifycfg)";

/// The oldest PTX that has sm_90 is 8.0, of CUDA 12.0. From 8.1 on a kernel
/// may have more than 4 KiB of parameters.
const char *choosePtxVersion(mlir::ModuleOp kernels) {
  constexpr unsigned mostInPtx80 = 4096 / 8;
  constexpr unsigned mostInPtx81 = 32764 / 8;
  unsigned most = 0;
  for (auto function : kernels.getOps<mlir::FunctionOpInterface>())
    most = std::max(most, function.getNumArguments());
  if (most > mostInPtx81)
    throw Error("one expression needs {} kernel parameters, and CUDA takes {}; "
                "join fewer tensors at once",
                most, mostInPtx81);
  return most > mostInPtx80 ? "+ptx81" : "+ptx80";
}

std::vector<std::string> undefinedFunctions(const llvm::Module &module) {
  std::vector<std::string> names;
  for (const llvm::Function &function : module)
    if (function.isDeclaration() && !function.isIntrinsic() &&
        !function.use_empty())
      names.push_back(function.getName().str());
  return names;
}

std::filesystem::path findToolkit() {
  if (const char *home = std::getenv("CUDA_HOME"); home && *home)
    return home;
  std::error_code ignored;
  if (const auto nvcc = llvm::sys::findProgramByName("nvcc"))
    return std::filesystem::canonical(*nvcc, ignored)
        .parent_path()
        .parent_path();
  return "/usr/local/cuda";
}

void linkLibdevice(llvm::Module &module) {
  const std::vector<std::string> needed = undefinedFunctions(module);
  if (needed.empty())
    return;
  const std::string path = findToolkit() / "nvvm/libdevice/libdevice.10.bc";
  llvm::SMDiagnostic problem;
  std::unique_ptr<llvm::Module> library =
      llvm::getLazyIRFileModule(path, problem, module.getContext());
  if (!library)
    throw Error("the model needs {} from the CUDA toolkit's libdevice, but {} "
                "cannot be read ({}); set CUDA_HOME to the toolkit's folder",
                fmt::join(needed, ", "), path, problem.getMessage().str());
  library->setTargetTriple(module.getTargetTriple());
  library->setDataLayout(module.getDataLayout());
  if (llvm::Linker::linkModules(module, std::move(library),
                                llvm::Linker::LinkOnlyNeeded))
    throw Error("cannot link {}", path);
  for (llvm::Function &function : module)
    if (!function.isDeclaration() &&
        function.getCallingConv() != llvm::CallingConv::PTX_Kernel)
      function.setLinkage(llvm::GlobalValue::InternalLinkage);
}

} // namespace

std::string buildPtx(mlir::ModuleOp kernels, const std::string &arch) {
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  mlir::registerNVVMDialectTranslation(*kernels.getContext());
  LlvmTarget target(kernels, "nvptx64-nvidia-cuda", arch,
                    choosePtxVersion(kernels));
  linkLibdevice(target.getModule());
  target.optimize(gpuPasses);
  if (const auto missing = undefinedFunctions(target.getModule());
      !missing.empty())
    throw Error("the libdevice in {} lacks {}; set CUDA_HOME to a toolkit of "
                "CUDA 12 or later",
                findToolkit().string(), fmt::join(missing, ", "));

  llvm::SmallString<0> text;
  llvm::raw_svector_ostream stream(text);
  target.write(stream, llvm::CodeGenFileType::AssemblyFile);
  return std::string(text);
}

} // namespace hpc
