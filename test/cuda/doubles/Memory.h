#pragma once

#include "test/cuda/doubles/Work.h"

#include <optional>

namespace hpc::doubles {

/// The allocation of device or pinned memory that holds all of `range`.
std::optional<Range> allocationAround(Range range);

/// Device memory faults, except while one of these lives.
class DeviceAccess {
public:
  DeviceAccess();
  ~DeviceAccess();
  DeviceAccess(const DeviceAccess &) = delete;
  DeviceAccess &operator=(const DeviceAccess &) = delete;
};

} // namespace hpc::doubles
