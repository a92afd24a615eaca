find_package(LLD REQUIRED CONFIG)
add_subdirectory(import)

hpc_mlir_library(hpc_compiler
  Compile.cpp
  Diagnostics.cpp
  LlvmTarget.cpp
  MachineCode.cpp
  Pipeline.cpp
  Plan.cpp
  Ptx.cpp
  RowRange.cpp
  Serialize.cpp
  SerializeOrder.cpp)
target_link_libraries(hpc_compiler
  PUBLIC hpc_artifact
  PRIVATE hpc_import hpc_passes lldELF lldCommon nlohmann_json::nlohmann_json)
# By itself, so that a tool that needs no importer does not link LibTorch.
set_source_files_properties(Compile.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
