option(HPC_MPI "Build the MPI plug-in, if MPI is found" ON)
if(HPC_MPI)
  find_package(MPI COMPONENTS C QUIET)
endif()
if(NOT HPC_MPI OR NOT MPI_C_FOUND)
  message(STATUS "Building without the MPI plug-in")
  return()
endif()

find_package(Threads REQUIRED)
add_library(hpc_mpi MODULE Collectives.cpp Messenger.cpp MpiRendezvous.cpp
                           MpiRows.cpp MpiTransport.cpp Outbox.cpp Pulse.cpp)
target_compile_definitions(hpc_mpi PRIVATE OMPI_SKIP_MPICXX MPICH_SKIP_MPICXX)
target_link_libraries(hpc_mpi PRIVATE hpc_ranks MPI::MPI_C Threads::Threads)
# It is small, and most of its compile time would go into the same headers.
set_target_properties(hpc_mpi PROPERTIES UNITY_BUILD ON)
target_compile_options(hpc_mpi PRIVATE $<$<CONFIG:Release>:-O1>)
