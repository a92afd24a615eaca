add_executable(hpc-bench-collectives SharedMemory.cpp)
target_link_libraries(hpc-bench-collectives PRIVATE hpc_ranks)

find_package(MPI QUIET COMPONENTS C)
if(MPI_C_FOUND)
  add_executable(hpc-bench-collectives-mpi Mpi.cpp)
  target_compile_definitions(hpc-bench-collectives-mpi PRIVATE OMPI_SKIP_MPICXX)
  target_link_libraries(hpc-bench-collectives-mpi PRIVATE hpc_artifact MPI::MPI_C)
endif()
