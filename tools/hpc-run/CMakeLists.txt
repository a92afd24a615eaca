find_package(CLI11 CONFIG REQUIRED)

# Not from project(), which a build of runtime/ alone does not see.
file(READ ${HPC_SOURCE_DIR}/pyproject.toml pyproject)
string(REGEX MATCH "\nversion = (\"[^\"]+\")" version_line "${pyproject}")

add_executable(hpc-run Main.cpp)
target_compile_definitions(hpc-run PRIVATE HPC_VERSION=${CMAKE_MATCH_1})
target_link_libraries(hpc-run PRIVATE hpc_runtime hpc_operator_new CLI11::CLI11)
