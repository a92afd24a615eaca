// Preloaded, this numbers the calls that change anything under $FAULT_FOLDER,
// in a process and in all that it forks. From call number $FAULT_AT on, $FAULT
// is:
//
//   kill   SIGKILL to the first process, and to the caller
//   full   "No space left on device", for $FAULT_COUNT calls or for ever
//   slow   a wait of $FAULT_COUNT seconds, once
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>
#include <string>
#include <sys/mman.h>
#include <unistd.h>

namespace {

const pid_t firstProcess = getpid();
auto *const diskCalls = static_cast<std::atomic<long> *>(
    mmap(nullptr, sizeof(std::atomic<long>), PROT_READ | PROT_WRITE,
         MAP_SHARED | MAP_ANONYMOUS, -1, 0));

long faultSetting(const char *name) {
  const char *text = std::getenv(name);
  return text ? std::strtol(text, nullptr, 10) : INT32_MAX;
}

std::string pathOfDescriptor(int descriptor) {
  std::error_code ignored;
  return std::filesystem::read_symlink(
      "/proc/self/fd/" + std::to_string(descriptor), ignored);
}

/// Whether the call is to fail.
bool strikes(const std::string &path) {
  // A file with no name is no part of a checkpoint.
  if (!path.starts_with(std::getenv("FAULT_FOLDER")) ||
      path.ends_with(" (deleted)"))
    return false;
  long since = diskCalls->fetch_add(1) - faultSetting("FAULT_AT");
  std::string fault = std::getenv("FAULT");
  if (fault == "kill" && since >= 0) {
    kill(firstProcess, SIGKILL);
    raise(SIGKILL);
  }
  if (fault == "slow" && since == 0)
    sleep(faultSetting("FAULT_COUNT"));
  return fault == "full" && since >= 0 && since < faultSetting("FAULT_COUNT");
}

template <typename Result, typename... Args>
Result callUnless(bool fails, const char *name, Args... args) {
  if (!fails)
    return reinterpret_cast<Result (*)(Args...)>(dlsym(RTLD_NEXT, name))(
        args...);
  errno = ENOSPC;
  return -1;
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

ssize_t pwrite(int file, const void *bytes, size_t count, off_t offset) {
  return callUnless<ssize_t>(strikes(pathOfDescriptor(file)), "pwrite", file,
                             bytes, count, offset);
}

int fallocate(int file, int mode, off_t offset, off_t size) {
  return callUnless<int>(strikes(pathOfDescriptor(file)), "fallocate", file,
                         mode, offset, size);
}

int fsync(int file) {
  return callUnless<int>(strikes(pathOfDescriptor(file)), "fsync", file);
}

int rename(const char *from, const char *to) noexcept {
  return callUnless<int>(strikes(from), "rename", from, to);
}

int unlinkat(int folder, const char *name, int flags) noexcept {
  // Removing needs no space, so it never fails.
  strikes(*name == '/' ? name : pathOfDescriptor(folder));
  return callUnless<int>(false, "unlinkat", folder, name, flags);
}
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)
