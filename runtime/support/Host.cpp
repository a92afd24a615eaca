#include "runtime/support/Host.h"

#include "runtime/support/Error.h"
#include "runtime/support/File.h"
#include "runtime/support/Shape.h"

#include <algorithm>
#include <array>
#include <filesystem>
#include <fstream>
#include <sched.h>
#include <sys/utsname.h>

namespace fs = std::filesystem;

namespace hpc {
namespace {

/// Eight sets in a row cover the 8192 CPUs that Linux can be built for.
using CpuMask = std::array<cpu_set_t, 8>;

/// Nothing if the file is missing, or starts with a word such as "max".
std::optional<int64_t> readNumber(const fs::path &path, int position = 0) {
  std::ifstream file(path);
  int64_t value = 0;
  for (int i = 0; i <= position; ++i)
    file >> value;
  return file ? std::optional(value) : std::nullopt;
}

/// Reads a line such as "anon 123".
std::optional<uint64_t> readField(const fs::path &path, std::string_view key) {
  std::ifstream file(path);
  for (std::string line; std::getline(file, line);)
    if (line.starts_with(key))
      return std::stoull(line.substr(key.size()));
  return std::nullopt;
}

/// Reads a line such as "MemAvailable: 123 kB".
std::optional<uint64_t> readKilobytes(const char *path, std::string_view key) {
  std::optional<uint64_t> kilobytes = readField(path, key);
  return kilobytes ? std::optional(*kilobytes * 1024) : std::nullopt;
}

/// The folders of this process's cgroup and its ancestors, any of which may
/// set a limit. Version 1 has a tree for each controller; version 2 has one.
std::vector<fs::path> cgroupFolders(const std::string &controller) {
  std::vector<fs::path> folders;
  std::ifstream file("/proc/self/cgroup");
  for (std::string id, controllers, group;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') &&
       std::getline(file, group);) {
    if (!controllers.empty() &&
        fmt::format(",{},", controllers)
                .find(fmt::format(",{},", controller)) == std::string::npos)
      continue;
    folders.push_back(fs::path("/sys/fs/cgroup") / controllers);
    for (const fs::path &part : fs::path(group).relative_path())
      folders.push_back(folders.back() / part);
  }
  return folders;
}

/// The bytes of a cgroup that the kernel cannot drop, as it can cached files.
int64_t pinnedBytesOf(const fs::path &cgroup) {
  auto read = [&](std::string_view version1, std::string_view version2) {
    fs::path path = cgroup / "memory.stat";
    return readField(path, version1)
        .value_or(readField(path, version2).value_or(0));
  };
  return read("total_rss ", "anon ") + read("total_shmem ", "shmem ");
}

std::optional<uint64_t> memoryWithinLimits(bool lessPinned) {
  std::optional<uint64_t> bytes =
      readKilobytes("/proc/meminfo", "MemAvailable:");
  if (!bytes)
    return std::nullopt;
  for (const fs::path &folder : cgroupFolders("memory"))
    for (const char *name : {"memory.max", "memory.limit_in_bytes"})
      if (std::optional<int64_t> limit = readNumber(folder / name)) {
        int64_t left = *limit - (lessPinned ? pinnedBytesOf(folder) : 0);
        bytes = std::min<uint64_t>(*bytes, std::max<int64_t>(left, 0));
      }
  return *bytes + readKilobytes("/proc/meminfo", "SwapFree:").value_or(0);
}

} // namespace

std::string hostName() {
  utsname names{};
  uname(&names);
  return names.nodename;
}

std::string hostIdentity() {
  // Names need not be unique, and containers with limits of their own share a
  // kernel.
  std::string boot;
  std::ifstream("/proc/sys/kernel/random/boot_id") >> boot;
  return hostName() + ' ' + boot;
}

std::vector<int> allowedCpus() {
  CpuMask mask{};
  if (sched_getaffinity(0, sizeof(mask), mask.data()) != 0)
    throw Error("cannot list the usable CPUs: {}", lastSystemError());
  std::vector<std::array<int64_t, 3>> places;
  for (int cpu = 0; cpu < static_cast<int>(mask.size()) * CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET_S(cpu, sizeof(mask), mask.data()))
      continue;
    fs::path topology =
        fmt::format("/sys/devices/system/cpu/cpu{}/topology", cpu);
    places.push_back(
        {readNumber(topology / "physical_package_id").value_or(0),
         readNumber(topology / "thread_siblings_list").value_or(cpu), cpu});
  }
  std::ranges::sort(places);
  std::vector<int> cpus;
  cpus.reserve(places.size());
  for (const auto &place : places)
    cpus.push_back(static_cast<int>(place.back()));
  return cpus;
}

int usableCpuCount() {
  int64_t count = std::ssize(allowedCpus());
  auto applyQuota = [&](std::optional<int64_t> quota,
                        std::optional<int64_t> period) {
    if (quota > 0 && period > 0)
      count = std::clamp<int64_t>(*quota / *period, 1, count);
  };
  for (const fs::path &folder : cgroupFolders("cpu")) {
    applyQuota(readNumber(folder / "cpu.max"),
               readNumber(folder / "cpu.max", 1));
    applyQuota(readNumber(folder / "cpu.cfs_quota_us"),
               readNumber(folder / "cpu.cfs_period_us"));
  }
  return static_cast<int>(count);
}

void pinToCpus(std::span<const int> cpus) {
  CpuMask mask{};
  for (int cpu : cpus)
    CPU_SET_S(cpu, sizeof(mask), mask.data());
  sched_setaffinity(0, sizeof(mask), mask.data());
}

std::optional<uint64_t> availableMemoryBytes() {
  return memoryWithinLimits(/*lessPinned=*/false);
}

std::optional<uint64_t> spareMemoryBytes() {
  return memoryWithinLimits(/*lessPinned=*/true);
}

uint64_t peakResidentBytes() {
  return readKilobytes("/proc/self/status", "VmHWM:").value_or(0);
}

} // namespace hpc
