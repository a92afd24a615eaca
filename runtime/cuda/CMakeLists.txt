add_library(hpc_cuda_libraries STATIC Libraries.cpp)
target_link_libraries(hpc_cuda_libraries PUBLIC fmt::fmt ${CMAKE_DL_LIBS})
target_compile_options(hpc_cuda_libraries PRIVATE -O0)

# pip puts NVIDIA's libraries beside torch/, which is looked for later than this.
function(hpc_name_nvidia_folders)
  set(pip_folder "")
  if(Torch_DIR)
    cmake_path(SET pip_folder NORMALIZE "${Torch_DIR}/../../../../nvidia")
  endif()
  target_compile_definitions(
    hpc_cuda_libraries PRIVATE HPC_PIP_NVIDIA="${pip_folder}"
                               HPC_CUDA_ROOT="${HPC_CUDA_ROOT}")
endfunction()
cmake_language(DEFER DIRECTORY ${CMAKE_SOURCE_DIR} CALL hpc_name_nvidia_folders)

add_subdirectory(kernels)

# The driver and cuBLASLt are loaded at run time, so neither is linked.
add_library(
  hpc_cuda_device OBJECT
  BlasLt.cpp
  Context.cpp
  CudaDevice.cpp
  Driver.cpp
  Graph.cpp
  Hazards.cpp
  Matmul.cpp
  Progress.cpp
  StepControl.cpp
  StepSchedule.cpp
  Stream.cpp
  experts/ExchangedExperts.cpp
  experts/GpuExperts.cpp
  experts/PiecePlan.cpp)
target_link_libraries(hpc_cuda_device PUBLIC hpc_artifact hpc_cuda_headers
                                             hpc_cuda_kernels hpc_cuda_libraries)
target_compile_options(hpc_cuda_device PRIVATE $<$<CONFIG:Release>:-O1>)
# Small files with the same large headers.
set_target_properties(hpc_cuda_device PROPERTIES UNITY_BUILD ON
                                                 UNITY_BUILD_BATCH_SIZE 0)

add_library(hpc_cuda MODULE)
target_link_libraries(hpc_cuda PRIVATE hpc_cuda_device)
target_link_options(hpc_cuda PRIVATE LINKER:--no-undefined)
