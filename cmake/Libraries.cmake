# The small libraries that the runtime needs, and the artifact's schema as C++.
# A GPU kit brings all of them as headers, in third_party/.
include_guard(GLOBAL)

set(HPC_THIRD_PARTY ${HPC_SOURCE_DIR}/third_party/include)
set(HPC_SCHEMA ${HPC_SOURCE_DIR}/runtime/artifact/Artifact.fbs)
set(HPC_SCHEMA_HEADER runtime/artifact/Artifact_generated.h)
add_library(hpc_xxhash INTERFACE)

if(EXISTS ${HPC_THIRD_PARTY})
  foreach(name fmt::fmt nlohmann_json::nlohmann_json CLI11::CLI11)
    add_library(${name} INTERFACE IMPORTED GLOBAL)
  endforeach()
  # First, since PyTorch's headers hold other versions of some.
  include_directories(BEFORE SYSTEM ${HPC_THIRD_PARTY})
  add_compile_definitions(FMT_HEADER_ONLY)
  target_compile_definitions(hpc_xxhash INTERFACE XXH_IMPLEMENTATION
                                                  XXH_STATIC_LINKING_ONLY)
  set(HPC_FLATBUFFERS_INCLUDE ${HPC_THIRD_PARTY})
  cmake_path(ABSOLUTE_PATH HPC_SCHEMA_HEADER BASE_DIRECTORY ${HPC_THIRD_PARTY})
  return()
endif()

find_package(fmt CONFIG REQUIRED GLOBAL)
find_package(nlohmann_json CONFIG REQUIRED GLOBAL)
find_package(CLI11 CONFIG REQUIRED GLOBAL)
find_program(HPC_FLATC flatc REQUIRED)
find_path(HPC_FLATBUFFERS_INCLUDE flatbuffers/flatbuffers.h REQUIRED)
find_path(HPC_XXHASH_INCLUDE xxhash.h REQUIRED)
find_library(HPC_XXHASH NAMES libxxhash.a xxhash REQUIRED)
target_include_directories(hpc_xxhash SYSTEM INTERFACE ${HPC_XXHASH_INCLUDE})
target_link_libraries(hpc_xxhash INTERFACE ${HPC_XXHASH})

cmake_path(ABSOLUTE_PATH HPC_SCHEMA_HEADER BASE_DIRECTORY ${HPC_GENERATED_DIR})
add_custom_command(
  OUTPUT ${HPC_SCHEMA_HEADER}
  COMMAND ${HPC_FLATC} --cpp --gen-object-api --scoped-enums --cpp-std c++17 -o
          ${HPC_GENERATED_DIR}/runtime/artifact ${HPC_SCHEMA}
  DEPENDS ${HPC_SCHEMA})
