# Builds as part of the project, or alone with `cmake -S runtime`.
cmake_minimum_required(VERSION 3.28)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(hpc-runtime LANGUAGES C CXX)
  set(HPC_RUNTIME_ALONE ON)
  option(HPC_RUNTIME_TESTS "Build the unit tests and benchmarks" OFF)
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
  artifact/Describe.cpp
  artifact/Entries.cpp
  artifact/RankGrid.cpp
  artifact/Reader.cpp
  artifact/Validate.cpp
  artifact/ValidateOps.cpp
  artifact/ValidateStages.cpp
  artifact/ValidateTraining.cpp
  artifact/Writer.cpp
  io/Checkpoint.cpp
  io/Safetensors.cpp
  io/Shard.cpp
  support/AtomicFile.cpp
  support/Console.cpp
  support/File.cpp
  support/Host.cpp
  support/Isa.cpp
  support/Mapping.cpp)
target_include_directories(
  hpc_artifact SYSTEM
  PUBLIC ${HPC_FLATBUFFERS_INCLUDE}
  PRIVATE ${HPC_XXHASH_INCLUDE})
target_link_libraries(hpc_artifact PUBLIC fmt::fmt
                      PRIVATE nlohmann_json::nlohmann_json ${HPC_XXHASH})

# Starts ranks and connects them.
add_library(
  hpc_ranks STATIC
  launcher/CpuPlan.cpp
  launcher/Launcher.cpp
  launcher/StopRequest.cpp
  transport/Channel.cpp
  transport/Exchange.cpp
  transport/Reduce.cpp
  transport/SharedMemory.cpp
  transport/StageLinks.cpp
  transport/Team.cpp
  transport/Waiter.cpp)
target_link_libraries(hpc_ranks PUBLIC hpc_artifact)

add_subdirectory(kernels)

# Runs artifacts.
add_library(
  hpc_runtime STATIC
  checkpoint/CheckpointFolder.cpp
  checkpoint/CheckpointWriter.cpp
  checkpoint/Manifest.cpp
  checkpoint/SavedRun.cpp
  data/Batches.cpp
  data/Corpus.cpp
  data/FindFiles.cpp
  data/Layout.cpp
  data/Megatron.cpp
  data/Npy.cpp
  data/Raw.cpp
  data/TokenFile.cpp
  driver/Feed.cpp
  driver/FindWeights.cpp
  driver/Info.cpp
  driver/Job.cpp
  driver/Measurements.cpp
  driver/OutputCheck.cpp
  driver/Progress.cpp
  driver/ResultFiles.cpp
  driver/Run.cpp
  driver/SelectEntry.cpp
  driver/StepLog.cpp
  driver/Trace.cpp
  driver/TrainingFlags.cpp
  driver/TrainingLoop.cpp
  driver/TrainingRun.cpp
  executor/CheckRange.cpp
  executor/Executor.cpp
  executor/MemoryPlan.cpp
  executor/Program.cpp
  executor/RankWeights.cpp
  executor/TorchFallback.cpp
  training/CompareCopies.cpp
  training/Settings.cpp
  training/StateFile.cpp
  training/Trainer.cpp)
target_link_libraries(
  hpc_runtime
  PUBLIC hpc_ranks
  PRIVATE hpc_kernels nlohmann_json::nlohmann_json ${CMAKE_DL_LIBS})

option(HPC_TORCH_PLUGIN "Build the LibTorch plug-in, if LibTorch is found" ON)
if(HPC_TORCH_PLUGIN)
  find_package(Torch QUIET)
  if(Torch_FOUND)
    add_subdirectory(plugins)
  endif()
endif()

if(HPC_RUNTIME_ALONE)
  add_subdirectory(${HPC_SOURCE_DIR}/tools/hpc-run tools/hpc-run)
  if(HPC_RUNTIME_TESTS)
    enable_testing()
    add_subdirectory(${HPC_SOURCE_DIR}/test/runtime test/runtime)
    add_subdirectory(${HPC_SOURCE_DIR}/benchmarks/collectives benchmarks)
  endif()
endif()
