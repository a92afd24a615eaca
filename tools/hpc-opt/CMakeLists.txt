find_package(Torch REQUIRED)

add_executable(hpc-opt Flags.cpp Main.cpp)
target_compile_definitions(hpc-opt PRIVATE HPC_VERSION=${HPC_VERSION_LITERAL})
target_compile_options(hpc-opt PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(hpc-opt PRIVATE hpc_compiler CLI11::CLI11)
# At start-up each symbol is sought in the libraries in order, and LibTorch
# lists a hundred small ones first. The large ones go ahead of those.
target_link_options(hpc-opt PRIVATE $<TARGET_FILE:torch_cpu> $<TARGET_FILE:MLIR>
                    $<TARGET_FILE:LLVM> $<TARGET_FILE:c10> -lstdc++ -lc)
