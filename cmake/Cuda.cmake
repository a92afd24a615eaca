# Finds the CUDA toolkit. nvcc only makes device code for us, so CMake's CUDA
# language, and the host compiler that it insists on, are not needed.
include_guard(GLOBAL)

option(HPC_CUDA "Build the CUDA and NCCL plug-ins, if nvcc is found" ON)
if(HPC_CUDA)
  find_program(HPC_NVCC nvcc HINTS ENV CUDA_HOME PATHS /usr/local/cuda
               PATH_SUFFIXES bin)
endif()
if(HPC_CUDA AND HPC_NVCC)
  set(HPC_HAS_CUDA ON)
  file(REAL_PATH ${HPC_NVCC} nvcc)
  cmake_path(GET nvcc PARENT_PATH nvcc_folder)
  cmake_path(GET nvcc_folder PARENT_PATH HPC_CUDA_ROOT)
  add_library(hpc_cuda_headers INTERFACE)
  target_include_directories(hpc_cuda_headers SYSTEM
                             INTERFACE ${HPC_CUDA_ROOT}/include)
else()
  message(STATUS "Building without the CUDA and NCCL plug-ins")
endif()
