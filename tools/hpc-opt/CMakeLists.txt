find_package(CLI11 CONFIG REQUIRED)

add_executable(hpc-opt Flags.cpp Main.cpp)
target_compile_definitions(hpc-opt PRIVATE HPC_VERSION=${HPC_VERSION_LITERAL})
target_compile_options(hpc-opt PRIVATE $<$<CONFIG:Release>:-O1>)
target_link_libraries(hpc-opt PRIVATE hpc_compiler CLI11::CLI11)
