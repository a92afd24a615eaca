add_executable(hpc-run Flags.cpp Main.cpp)
target_compile_definitions(hpc-run PRIVATE HPC_VERSION=${HPC_VERSION_LITERAL})
# Parsing flags takes no time, and CLI11 is slow to optimise.
target_compile_options(hpc-run PRIVATE -O0)
target_link_libraries(hpc-run PRIVATE hpc_runtime hpc_operator_new CLI11::CLI11)
