# Only C++ unit tests are built; lit and pytest run the tools from bin/.
add_subdirectory(runtime)
