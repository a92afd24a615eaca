find_package(LLD REQUIRED CONFIG)
add_subdirectory(import)

# From IR to code. It has no importer, and so needs no LibTorch.
hpc_mlir_library(hpc_lowering LlvmTarget.cpp MachineCode.cpp Pipeline.cpp Ptx.cpp)
target_link_libraries(hpc_lowering PUBLIC hpc_artifact hpc_passes
                      PRIVATE lldELF lldCommon)

hpc_mlir_library(hpc_compiler
  Compile.cpp
  Diagnostics.cpp
  Plan.cpp
  RowRange.cpp
  Serialize.cpp
  SerializeOrder.cpp)
target_link_libraries(hpc_compiler
  PUBLIC hpc_lowering
  PRIVATE hpc_import nlohmann_json::nlohmann_json)
