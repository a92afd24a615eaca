find_package(GTest CONFIG REQUIRED)
include(GoogleTest)

# Stands in for the compiler's generated code.
add_library(sample-kernels MODULE SampleKernels.cpp)

# The cases and references that the CUDA kernels are held to as well. A program
# that links them defines `tested`.
add_library(
  kernel-cases OBJECT
  AttentionCase.cpp
  AttentionTest.cpp
  CollectTest.cpp
  Harness.cpp
  MallocCounter.cpp
  ScatterAddTest.cpp
  UpdateTest.cpp)
target_link_libraries(kernel-cases PUBLIC hpc_artifact GTest::gtest)

# The same for mixtures of experts. Such a program links both.
add_library(expert-cases OBJECT ExpertsCase.cpp ExpertsTest.cpp)
target_link_libraries(expert-cases PUBLIC hpc_artifact GTest::gtest)
target_compile_options(expert-cases PRIVATE -O1)

add_executable(
  kernels-test
  CpuExpertsTest.cpp
  GeneratedTest.cpp
  MatmulTest.cpp
  PanelsTest.cpp
  TestedCpu.cpp
  ThreadTeamTest.cpp
  WideStrips.cpp)
target_link_libraries(
  kernels-test PRIVATE kernel-cases expert-cases hpc_malloc_hooks
                       hpc_operator_new DNNL::dnnl hwy::hwy GTest::gtest_main)
target_compile_definitions(
  kernels-test PRIVATE SAMPLE_KERNELS="$<TARGET_FILE:sample-kernels>")
add_dependencies(kernels-test sample-kernels)

# Once with the best instructions that the host has, and once with the least.
gtest_discover_tests(kernels-test DISCOVERY_MODE PRE_TEST)
add_test(NAME kernels-on-avx2 COMMAND kernels-test)
set_tests_properties(kernels-on-avx2 PROPERTIES ENVIRONMENT HPC_MAX_ISA=avx2)
