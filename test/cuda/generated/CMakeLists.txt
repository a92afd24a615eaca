add_executable(hpc-emulate-kernels EmulateKernels.cpp)
target_compile_options(hpc-emulate-kernels PRIVATE -O0)
target_link_libraries(hpc-emulate-kernels PRIVATE hpc_lowering)
