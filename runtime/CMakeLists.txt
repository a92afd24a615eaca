# Builds as part of the project, or alone with `cmake -S runtime`.
cmake_minimum_required(VERSION 3.28)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(hpc-runtime LANGUAGES C CXX)
  set(HPC_RUNTIME_ALONE ON)
  option(HPC_RUNTIME_TESTS "Build the runtime's unit tests" OFF)
endif()
include(${CMAKE_CURRENT_SOURCE_DIR}/../cmake/Settings.cmake)

find_package(fmt CONFIG REQUIRED GLOBAL)
find_package(nlohmann_json CONFIG REQUIRED GLOBAL)
find_program(HPC_FLATC flatc REQUIRED)
find_path(HPC_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h REQUIRED)
find_path(HPC_XXHASH_INCLUDE xxhash.h REQUIRED)
find_library(HPC_XXHASH NAMES libxxhash.a xxhash REQUIRED)

set(schema ${CMAKE_CURRENT_SOURCE_DIR}/artifact/Artifact.fbs)
set(schema_folder ${HPC_GENERATED_DIR}/runtime/artifact)
add_custom_command(
  OUTPUT ${schema_folder}/Artifact_generated.h
  COMMAND ${HPC_FLATC} --cpp --gen-object-api --scoped-enums --cpp-std c++17
          -o ${schema_folder} ${schema}
  DEPENDS ${schema})

# The file formats, which the compiler shares with the runtime.
add_library(
  hpc_artifact STATIC
  ${schema_folder}/Artifact_generated.h
  artifact/Container.cpp
  artifact/Writer.cpp
  io/Safetensors.cpp
  support/AtomicFile.cpp
  support/File.cpp
  support/Isa.cpp)
target_include_directories(
  hpc_artifact SYSTEM
  PUBLIC ${HPC_FLATBUFFERS_INCLUDE}
  PRIVATE ${HPC_XXHASH_INCLUDE})
target_link_libraries(hpc_artifact PUBLIC fmt::fmt
                      PRIVATE nlohmann_json::nlohmann_json ${HPC_XXHASH})

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/kernels/CMakeLists.txt)
  add_subdirectory(kernels)
endif()

option(HPC_TORCH_PLUGIN "Build the LibTorch plug-in, if LibTorch is found" ON)
if(HPC_TORCH_PLUGIN AND EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/plugins/CMakeLists.txt)
  find_package(Torch QUIET)
  if(Torch_FOUND)
    add_subdirectory(plugins)
  endif()
endif()

if(HPC_RUNTIME_ALONE AND EXISTS ${HPC_SOURCE_DIR}/tools/hpc-run/CMakeLists.txt)
  add_subdirectory(${HPC_SOURCE_DIR}/tools/hpc-run tools/hpc-run)
endif()
if(HPC_RUNTIME_ALONE AND HPC_RUNTIME_TESTS)
  enable_testing()
  add_subdirectory(${HPC_SOURCE_DIR}/test/runtime test/runtime)
endif()
