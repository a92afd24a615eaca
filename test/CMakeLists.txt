# Only C++ unit tests are built; lit and pytest run the tools from bin/.
add_subdirectory(runtime)
if(HPC_HAS_CUDA)
  add_subdirectory(cuda)
endif()
