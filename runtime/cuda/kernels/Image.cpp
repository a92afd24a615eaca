// Embeds the fatbin, whose path the build gives as HPC_FATBIN.
asm(".pushsection .rodata\n"
    ".balign 16\n"
    "hpcOwnKernelImage:\n"
    ".incbin \"" HPC_FATBIN "\"\n"
    ".popsection");

extern "C" [[gnu::visibility("hidden")]] const char hpcOwnKernelImage[];

namespace hpc::cuda {

const void *ownKernelImage() { return hpcOwnKernelImage; }

} // namespace hpc::cuda
