cmake_minimum_required(VERSION 3.28)
project(hpc VERSION 0.1.0 LANGUAGES C CXX)

include(cmake/Settings.cmake)
enable_testing()

add_subdirectory(runtime)
if(EXISTS ${CMAKE_SOURCE_DIR}/tools/hpc-run/CMakeLists.txt)
add_subdirectory(tools/hpc-run)
endif()

include(cmake/Mlir.cmake)
add_subdirectory(dialects/hpc)
add_subdirectory(dialects/exec)
foreach(d passes compiler/import compiler tools/hpc-opt benchmarks test)
if(EXISTS ${CMAKE_SOURCE_DIR}/${d}/CMakeLists.txt)
add_subdirectory(${d})
endif()
endforeach()
