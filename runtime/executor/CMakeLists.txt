target_sources(
  hpc_runtime
  PRIVATE CheckRange.cpp
          Executor.cpp
          MemoryPlan.cpp
          OpenAccelerator.cpp
          Program.cpp
          RankMemory.cpp
          RankWeights.cpp
          StepCalls.cpp
          TorchFallback.cpp)
