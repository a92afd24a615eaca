#include "runtime/support/SharedPool.h"

#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

#include <fcntl.h>
#include <filesystem>
#include <random>
#include <sys/mman.h>
#include <unistd.h>

namespace hpc {
namespace {

/// The label that the kernel shows for a descriptor.
std::string labelOfDescriptor(const std::string &path) {
  std::error_code ignored;
  return std::filesystem::read_symlink(path, ignored);
}

} // namespace

SharedPool::SharedPool() : isCreator(true) {
  std::random_device random;
  std::string label = fmt::format("hpc-{:08x}{:08x}", random(), random());
  file = File(memfd_create(label.c_str(), MFD_CLOEXEC), "shared memory");
  if (file.descriptor() < 0)
    throw Error("cannot create shared memory: {}", lastSystemError());
}

SharedPool::SharedPool(const std::string &address) : isCreator(false) {
  size_t space = address.find(' ');
  std::string path = address.substr(0, space);
  // In another container, that process number belongs to someone else.
  if (labelOfDescriptor(path) != address.substr(space + 1))
    throw Error("cannot reach the shared memory of rank 0 at '{}'; run the "
                "ranks of a host as one user and in one container",
                path);
  file = File::openForWriting(path, O_RDWR);
}

std::string SharedPool::address() const {
  std::string path = fmt::format("/proc/{}/fd/{}", getpid(), file.descriptor());
  return fmt::format("{} {}", path, labelOfDescriptor(path));
}

Mapping SharedPool::take(size_t size) {
  uint64_t offset = used;
  used += roundUp(std::max<size_t>(size, 1), getpagesize());
  if (isCreator && ftruncate(file.descriptor(), static_cast<off_t>(used)) != 0)
    failToWrite(file.path());
  return Mapping::ofFile(file.descriptor(), offset, used - offset);
}

} // namespace hpc
