// What all calls of MPI have in common.
#pragma once

#include "runtime/support/Error.h"

#include <mpi.h>

#include <array>

namespace hpc::mpi {

/// Between two ranks, the messages of one kind pair up in order.
enum class Tag { Collective, Pipeline, Rendezvous, Pulse };

inline void check(int status, std::string_view doing) {
  if (status == MPI_SUCCESS)
    return;
  std::array<char, MPI_MAX_ERROR_STRING + 1> text{};
  int length = 0;
  MPI_Error_string(status, text.data(), &length);
  throw Error("MPI failed in {}: {}; check the network between the hosts",
              doing, text.data());
}

} // namespace hpc::mpi
