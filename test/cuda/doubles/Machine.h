// The GPUs that the driver's double pretends to have, as these variables say:
//
//   HPC_DOUBLE_GPUS      how many; 8
//   HPC_DOUBLE_ARCH      the compute capability, in tenths; 90
//   HPC_DOUBLE_MEMORY    the bytes of each; 1 GiB
//   HPC_DOUBLE_DRIVER    the driver's version; that of cuda.h
//   HPC_DOUBLE_KERNELS   the artifact's kernels, from hpc-emulate-kernels
//   HPC_DOUBLE_JOURNAL   a folder, in which each GPU's file lists its Notes
#pragma once

#include "test/cuda/doubles/Work.h"

#include <cstdint>
#include <mutex>

namespace hpc::doubles {

int64_t setting(const char *variable, int64_t otherwise);
int capability();
/// The most shared memory that a block can be allowed.
int sharedBytesLimit();

void require(bool condition, const char *complaint);

/// What the host has asked for. The journal leaves out repeats.
enum class Note : char {
  Allocation = 'a',
  Copy = 'c',
  GraphLaunch = 'g',
  /// Or other work of a library.
  Kernel = 'k',
  /// A synchronisation or a query.
  Wait = 'w',
};
void note(Note what);

/// Each entry of the driver holds this. It fails unless a context is current.
std::unique_lock<std::recursive_mutex> enterDriver();

} // namespace hpc::doubles
