# Stand-ins for NVIDIA's libraries, under their names, for LD_LIBRARY_PATH.
add_library(hpc_cuda_double SHARED Lanes.cpp Machine.cpp Memory.cpp Modules.cpp
                                   Races.cpp Streams.cpp)
target_link_libraries(hpc_cuda_double PUBLIC hpc_cuda_headers
                      PRIVATE hpc_emulated_kernels ${CMAKE_DL_LIBS})
target_compile_options(hpc_cuda_double PRIVATE -O1)
set_target_properties(hpc_cuda_double PROPERTIES OUTPUT_NAME cuda SOVERSION 1
                                                 UNITY_BUILD ON)

file(STRINGS ${HPC_CUDA_ROOT}/include/cublas_api.h blas_version
     REGEX "^#define CUBLAS_VER_MAJOR")
string(REGEX MATCH "[0-9]+" blas_version "${blas_version}")
add_library(hpc_cublaslt_double SHARED CublasLt.cpp)
target_link_libraries(hpc_cublaslt_double PRIVATE hpc_cuda_double)
set_target_properties(hpc_cublaslt_double PROPERTIES OUTPUT_NAME cublasLt
                                                     SOVERSION ${blas_version})

set_target_properties(
  hpc_cuda_double hpc_cublaslt_double
  PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/doubles)

# The plug-in's own tests, which run against those.
add_executable(cuda-device-test MatmulTest.cpp ScheduleTest.cpp)
target_link_libraries(
  cuda-device-test PRIVATE hpc_cuda_device hpc_cuda_double hpc_runtime
                           GTest::gtest_main)
target_compile_options(cuda-device-test PRIVATE -O0)
set_target_properties(cuda-device-test PROPERTIES UNITY_BUILD ON)
add_dependencies(cuda-device-test hpc_cublaslt_double)
add_test(NAME cuda-device COMMAND cuda-device-test)
set_tests_properties(
  cuda-device PROPERTIES ENVIRONMENT
                         LD_LIBRARY_PATH=${CMAKE_BINARY_DIR}/lib/doubles)
