# Defines `torch` from the PyTorch that `python3` imports, if there is one.
# A CUDA build's own CMake package would ask for a whole, matching toolkit.
include_guard(GLOBAL)

find_program(HPC_PYTHON NAMES python3 python)
execute_process(
  COMMAND
    ${HPC_PYTHON} -c
    "import torch; print(torch.__path__[0], int(torch.compiled_with_cxx11_abi()), sep=';')"
  OUTPUT_VARIABLE answer
  OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
list(POP_FRONT answer folder has_our_abi)
if(NOT has_our_abi OR NOT EXISTS ${folder}/lib/libtorch.so)
  message(STATUS "Building without the LibTorch plug-ins, which torchrun needs: "
                 "${HPC_PYTHON} imports no PyTorch with the C++11 ABI")
  return()
endif()

add_library(torch INTERFACE IMPORTED GLOBAL)
target_include_directories(torch SYSTEM INTERFACE ${folder}/include
                           ${folder}/include/torch/csrc/api/include)
# No symbol comes from libtorch.so, but it loads the CUDA back end.
target_link_libraries(
  torch INTERFACE -Wl,--no-as-needed ${folder}/lib/libtorch.so
                  ${folder}/lib/libtorch_cpu.so ${folder}/lib/libc10.so)
set(Torch_FOUND ON)
set(Torch_DIR ${folder}/share/cmake/Torch)
