find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

add_executable(hpc-bench-peak Peak.cpp)
target_link_libraries(hpc-bench-peak PRIVATE fmt::fmt Threads::Threads)
# An unoptimised build would measure the compiler, not the machine.
target_compile_options(hpc-bench-peak PRIVATE -O2)
