hpc_tablegen(Passes.td Passes.h.inc -gen-pass-decls -name Hpc)

hpc_mlir_library(hpc_passes
  fuse/Fuse.cpp
  fuse/StoredValues.cpp
  generate/ApproximateMath.cpp
  generate/CpuKernel.cpp
  generate/Generate.cpp
  memory/Bufferize.cpp
  memory/PlanMemory.cpp
  partition/Partition.cpp
  partition/Reshard.cpp
  shard/ChoosePlacements.cpp
  shard/Dataflow.cpp
  shard/FormMesh.cpp
  shard/Layers.cpp
  shard/Overrides.cpp
  shard/Pairing.cpp
  shard/Propagate.cpp
  shard/SplitProjections.cpp
  simplify/Decompose.cpp
  simplify/Masks.cpp
  simplify/RaiseAttention.cpp
  simplify/SimplifyAttention.cpp
  simplify/SinkReshapes.cpp
  simplify/VerifyProgram.cpp)
target_link_libraries(hpc_passes PUBLIC hpc_dialect hpc_exec_dialect)
