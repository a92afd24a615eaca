// mpirun -n 2 hpc-bench-collectives-mpi BYTES...: MPI's all-reduce.
#include "benchmarks/collectives/AllReduceTimer.h"

#include <mpi.h>

int main(int argc, char **argv) {
  MPI_Init(&argc, &argv);
  int rank = 0;
  int ranks = 0;
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &ranks);
  auto prepare = [](std::span<float> input, std::span<float> output) {
    return [=] {
      MPI_Allreduce(input.data(), output.data(), static_cast<int>(input.size()),
                    MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    };
  };
  try {
    hpc::reportAllReduce(hpc::parseSizes({argv + 1, argv + argc}), rank, ranks,
                         prepare);
  } catch (const std::exception &error) {
    fmt::println(stderr, "error: {}", error.what());
    MPI_Abort(MPI_COMM_WORLD, 1);
  }
  MPI_Finalize();
  return 0;
}
