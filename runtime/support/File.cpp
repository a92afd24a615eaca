#include "runtime/support/File.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <cerrno>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>

namespace hpc {
namespace {

struct stat statusOf(const File &file) {
  struct stat status{};
  if (fstat(file.descriptor(), &status) != 0)
    throw AccessError("cannot read '{}': {}", file.path(), lastSystemError());
  return status;
}

} // namespace

std::string lastSystemError() { return std::generic_category().message(errno); }

void failToWrite(const std::string &path) {
  throw Error("cannot write '{}': {}", path, lastSystemError());
}

bool awaitWritable(int descriptor, std::chrono::milliseconds patience) {
  pollfd request{.fd = descriptor, .events = POLLOUT};
  int ready = 0;
  do
    ready = poll(&request, 1, static_cast<int>(patience.count()));
  while (ready < 0 && errno == EINTR);
  return ready != 0;
}

File &File::operator=(File &&other) noexcept {
  std::swap(handle, other.handle);
  std::swap(name, other.name);
  return *this;
}

File::~File() {
  if (handle >= 0)
    close(handle);
}

File File::openForWriting(const std::string &path, int flags) {
  int descriptor = open(path.c_str(), flags | O_CLOEXEC, DEFFILEMODE);
  if (descriptor < 0)
    failToWrite(path);
  return {descriptor, path};
}

File File::openForReading(const std::string &path) {
  // Without O_NONBLOCK, opening a named pipe would wait for a writer.
  int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    bool isMissing = errno == ENOENT || errno == ENOTDIR;
    std::string message =
        fmt::format("cannot open '{}': {}", path, lastSystemError());
    if (isMissing)
      throw Error("{}", message);
    throw AccessError("{}", message);
  }
  File file(descriptor, path);
  mode_t mode = statusOf(file).st_mode;
  if (!S_ISREG(mode))
    throw Error("'{}' is {}; give the path of a file", path,
                S_ISDIR(mode) ? "a folder" : "a pipe or a device");
  return file;
}

File File::duplicate() const {
  int copy = fcntl(handle, F_DUPFD_CLOEXEC, 0);
  if (copy < 0)
    failToWrite(name);
  return {copy, name};
}

void File::read(uint64_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    ssize_t count =
        pread(handle, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR)
      continue;
    if (count < 0)
      throw AccessError("cannot read '{}': {}", name, lastSystemError());
    if (count == 0)
      throw Error("'{}' ends early, at byte {}; was it changed while in use?",
                  name, offset);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::write(uint64_t offset, std::span<const std::byte> bytes) const {
  while (!bytes.empty()) {
    ssize_t count =
        pwrite(handle, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR)
      continue;
    if (count < 0)
      failToWrite(name);
    bytes = bytes.subspan(count);
    offset += count;
  }
}

void File::append(std::string_view text) const {
  while (!text.empty()) {
    ssize_t count = ::write(handle, text.data(), text.size());
    if (count < 0 && errno != EINTR)
      failToWrite(name);
    text.remove_prefix(std::max<ssize_t>(count, 0));
  }
}

std::string File::readText(uint64_t offset, uint64_t size) const {
  std::string text(size, '\0');
  read(offset, std::as_writable_bytes(std::span(text)));
  return text;
}

uint64_t File::size() const { return statusOf(*this).st_size; }

void File::reserve(uint64_t size) const {
  auto length = static_cast<off_t>(size);
  if (fallocate(handle, 0, 0, length) == 0)
    return;
  if (errno == ENOSPC || errno == EDQUOT || ftruncate(handle, length) != 0)
    failToWrite(name);
}

void File::sync() const {
  // Pipes, terminals and the folders of some file systems have nothing to sync.
  if (fsync(handle) != 0 && errno != EINVAL)
    failToWrite(name);
}

} // namespace hpc
