find_package(LLD REQUIRED CONFIG)

add_executable(hpc-emulate-kernels EmulateKernels.cpp)
target_compile_options(hpc-emulate-kernels PRIVATE -O0)
# The compiler's archive without its importer: LibTorch would double the start.
target_link_libraries(hpc-emulate-kernels PRIVATE $<TARGET_FILE:hpc_compiler>
                      hpc_passes hpc_artifact lldELF lldCommon)
add_dependencies(hpc-emulate-kernels hpc_compiler)
