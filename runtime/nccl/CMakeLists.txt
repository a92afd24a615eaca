# NCCL is loaded at run time, so only its header is needed here. A PyTorch from
# pip brings one.
find_path(HPC_NCCL_INCLUDE nccl.h HINTS ${HPC_CUDA_ROOT}/include)
if(NOT HPC_NCCL_INCLUDE)
  execute_process(
    COMMAND python3 -c "import nvidia.nccl as n; print(*n.__path__, sep=';')"
    OUTPUT_VARIABLE pip_nccl
    OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
  find_path(HPC_NCCL_INCLUDE nccl.h HINTS ${pip_nccl} PATH_SUFFIXES include)
endif()
if(NOT HPC_NCCL_INCLUDE)
  message(STATUS "Building without the NCCL plug-in: set HPC_NCCL_INCLUDE")
  return()
endif()

add_library(hpc_nccl_headers INTERFACE)
target_include_directories(hpc_nccl_headers SYSTEM
                           INTERFACE ${HPC_NCCL_INCLUDE})
target_link_libraries(hpc_nccl_headers INTERFACE hpc_cuda_headers)

find_package(Threads REQUIRED)
add_library(hpc_nccl MODULE Collectives.cpp Communicators.cpp Library.cpp
                            NcclTransport.cpp Sequence.cpp)
target_link_libraries(hpc_nccl PRIVATE hpc_artifact hpc_nccl_headers
                                       Threads::Threads ${CMAKE_DL_LIBS})
# It is small, and most of its compile time would go into the same headers.
set_target_properties(hpc_nccl PROPERTIES UNITY_BUILD ON)
target_compile_options(hpc_nccl PRIVATE $<$<CONFIG:Release>:-O1>)
hpc_add_cuda_kernels(Shares.cu)
