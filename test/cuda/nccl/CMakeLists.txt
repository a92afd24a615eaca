if(NOT TARGET hpc_nccl)
  return()
endif()

add_library(hpc_nccl_double SHARED Calls.cpp Communicator.cpp Fabric.cpp)
target_link_libraries(hpc_nccl_double PRIVATE hpc_cuda_double hpc_nccl_headers
                                              hpc_ranks)
target_compile_options(hpc_nccl_double PRIVATE -O0)
set_target_properties(
  hpc_nccl_double
  PROPERTIES OUTPUT_NAME nccl
             SOVERSION 2
             UNITY_BUILD ON
             LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib/doubles)

# Started by test_nccl.py.
add_executable(hpc-nccl-cases NcclCases.cpp)
target_link_libraries(
  hpc-nccl-cases PRIVATE hpc_transport_cases hpc_nccl_double hpc_cuda_double
                         hpc_nccl_headers)
target_compile_options(hpc-nccl-cases PRIVATE -O0)
add_dependencies(hpc-nccl-cases hpc_cuda hpc_nccl)
