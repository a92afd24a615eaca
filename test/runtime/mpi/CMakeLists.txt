# Started by test_mpi_transport.py, under mpirun.
if(TARGET hpc_mpi)
  add_executable(hpc-mpi-cases MpiCases.cpp)
  target_link_libraries(hpc-mpi-cases PRIVATE hpc_transport_cases)
  target_compile_options(hpc-mpi-cases PRIVATE -O0)
  add_dependencies(hpc-mpi-cases hpc_mpi)
endif()
