# Settings shared by the whole project and by a build of runtime/ alone.
include_guard(GLOBAL)

cmake_path(GET CMAKE_CURRENT_LIST_DIR PARENT_PATH HPC_SOURCE_DIR)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
set(CMAKE_ARCHIVE_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/lib)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()

# Most of a file's time goes into headers and their templates.
option(HPC_UNITY "Compile files in batches: a first build is much quicker" ON)

find_program(HPC_CCACHE ccache)
if(HPC_CCACHE)
  set(CMAKE_CXX_COMPILER_LAUNCHER ${HPC_CCACHE})
endif()
find_program(HPC_LLD ld.lld)
if(HPC_LLD)
  cmake_path(GET HPC_LLD PARENT_PATH lld_folder)
  add_link_options(-B${lld_folder} -fuse-ld=lld)
endif()

add_compile_options(-Wall -Wextra -Wno-unused-parameter
                    -Wno-missing-field-initializers)

# Headers, written or generated, are included by their path from the root.
set(HPC_GENERATED_DIR ${CMAKE_BINARY_DIR}/generated)
file(MAKE_DIRECTORY ${HPC_GENERATED_DIR})
include_directories(${HPC_SOURCE_DIR})
include_directories(SYSTEM ${HPC_GENERATED_DIR})

# The one place that states the version is pyproject.toml.
file(READ ${HPC_SOURCE_DIR}/pyproject.toml pyproject)
string(REGEX MATCH "\nversion = (\"[^\"]+\")" version_line "${pyproject}")
set(HPC_VERSION_LITERAL ${CMAKE_MATCH_1})
