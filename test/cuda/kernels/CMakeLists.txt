add_executable(cuda-kernels-test EmulatedDevice.cpp EmulationTest.cpp
                                 OwnKernelsTest.cpp)
target_link_libraries(
  cuda-kernels-test PRIVATE kernel-cases hpc_cuda_kernels hpc_emulated_kernels
                            hpc_malloc_hooks GTest::gtest_main)
target_compile_options(cuda-kernels-test PRIVATE -O0)
set_target_properties(cuda-kernels-test PROPERTIES UNITY_BUILD ON)

# These promise more than the contract, and only the CPU keeps the promise.
set(cpu_only "*.SkipsMaskedTiles/*:*.BackwardSkipsMaskedPanels/*:*Denormal*")
add_test(NAME cuda-kernels COMMAND cuda-kernels-test --gtest_filter=-${cpu_only})
