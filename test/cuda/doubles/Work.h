// How the doubles of NVIDIA's libraries put work on the streams of the driver's
// double.
//
// Work runs as late as it may: on the calling thread, within a later query or
// synchronisation. Only then can device memory be touched. Two pieces of work
// that nothing orders must not share memory that either of them writes.
#pragma once

#include <cuda.h>

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

namespace hpc::doubles {

struct Range {
  const void *data = nullptr;
  size_t bytes = 0;
};

struct Work {
  /// For messages.
  std::string name;
  /// Each must lie within one allocation of device or pinned memory.
  std::vector<Range> reads, writes;
  /// Returns false, without blocking, while it waits for another process, and
  /// is then called again. Work in a graph starts anew with each launch.
  std::function<bool()> attempt;
};

/// Adds to the stream, or to the graph that the stream is capturing.
void enqueue(CUstream stream, Work work);

bool isCapturing(CUstream stream);
bool isDeviceMemory(Range range);
/// The GPU of the thread's current context. Fails if there is none.
int currentDevice();

/// Prints "CUDA double: <message>", and ends the process with status 70.
[[noreturn]] void fail(const std::string &message);

} // namespace hpc::doubles
