// What this machine, and the container around this process, have to give.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace hpc {

std::string hostName();
/// The same for all processes that share this one's CPUs and memory.
std::string hostIdentity();

/// The CPUs this process may run on, with those of one socket, and of one
/// core, side by side.
std::vector<int> allowedCpus();

/// How many CPUs it can keep busy: the allowed ones, within any cgroup quota.
int usableCpuCount();

/// Keeps this thread, and those it starts, on `cpus`. Best effort.
void pinToCpus(std::span<const int> cpus);

/// The memory that can be had without a process being killed, if known.
std::optional<uint64_t> availableMemoryBytes();

/// Likewise, but less what its container holds already: what can be added.
std::optional<uint64_t> spareMemoryBytes();

/// The most memory this process has had resident since it was forked.
uint64_t peakResidentBytes();

} // namespace hpc
