find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Stands in for the compiler's generated code.
add_library(sample-kernels MODULE SampleKernels.cpp)

add_executable(
  kernels-test
  AttentionCase.cpp
  AttentionTest.cpp
  CollectTest.cpp
  GeneratedTest.cpp
  Harness.cpp
  MallocCounter.cpp
  MatmulTest.cpp
  PanelsTest.cpp
  ScatterAddTest.cpp
  ThreadTeamTest.cpp
  UpdateTest.cpp
  WideStrips.cpp)
target_link_libraries(kernels-test PRIVATE hpc_malloc_hooks hpc_operator_new
                                           DNNL::dnnl hwy::hwy GTest::gtest_main)
target_compile_definitions(
  kernels-test PRIVATE SAMPLE_KERNELS="$<TARGET_FILE:sample-kernels>")
add_dependencies(kernels-test sample-kernels)

# Once with the best instructions that the host has, and once with the least.
gtest_discover_tests(kernels-test DISCOVERY_MODE PRE_TEST)
add_test(NAME kernels-on-avx2 COMMAND kernels-test)
set_tests_properties(kernels-on-avx2 PROPERTIES ENVIRONMENT HPC_MAX_ISA=avx2)
