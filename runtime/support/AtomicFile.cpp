#include "runtime/support/AtomicFile.h"

#include "runtime/support/Error.h"
#include "runtime/support/Signals.h"

#include <algorithm>
#include <cerrno>
#include <fcntl.h>
#include <filesystem>
#include <random>
#include <sys/stat.h>
#include <unistd.h>

namespace fs = std::filesystem;

namespace hpc {
namespace {

constexpr mode_t newFileMode = 0666;

File openOrFail(const fs::path &where, int flags, const std::string &path) {
  int descriptor = open(where.c_str(), flags | O_CLOEXEC, newFileMode);
  if (descriptor < 0)
    failToWrite(path);
  return {descriptor, path};
}

fs::path uniqueNameIn(const fs::path &folder) {
  std::random_device random;
  return folder / fmt::format(".hpc-{:08x}{:08x}", random(), random());
}

File createInTemporaryFolder(const std::string &path) {
  std::error_code error;
  fs::path folder = fs::temp_directory_path(error);
  return createScratchFile(error ? "/tmp" : folder, path);
}

/// Unlike fs::canonical, this also follows a link to a file yet to be made.
fs::path followLinks(fs::path path) {
  std::error_code error;
  while (fs::is_symlink(path, error))
    path = path.parent_path() / fs::read_symlink(path);
  return fs::absolute(path);
}

void copyContents(const File &from, const File &to) {
  constexpr uint64_t chunk = 1 << 20;
  for (uint64_t offset = 0, size = from.size(); offset < size; offset += chunk)
    to.append(from.readText(offset, std::min(chunk, size - offset)));
}

} // namespace

File createScratchFile(const std::string &folder, const std::string &path) {
  fs::path name = uniqueNameIn(folder);
  BlockedSignals blocked(terminationSignals);
  File file = openOrFail(name, O_RDWR | O_CREAT | O_EXCL, path);
  unlink(name.c_str());
  return file;
}

bool namesOpenDescriptor(const std::string &path) {
  return path.starts_with("/dev/std") || path.starts_with("/dev/fd/") ||
         path.starts_with("/proc/self/fd/");
}

AtomicFile::AtomicFile(std::string path) {
  if (path.empty())
    throw Error("cannot write to an empty path");
  struct stat status{};
  bool exists = stat(path.c_str(), &status) == 0;
  if (exists ? access(path.c_str(), W_OK) != 0 : errno != ENOENT)
    failToWrite(path);
  if (exists && (!S_ISREG(status.st_mode) || namesOpenDescriptor(path))) {
    stream = openOrFail(path, O_WRONLY | O_APPEND, path);
    contents = createInTemporaryFolder(path);
    return;
  }

  target = followLinks(path);
  fs::path folder = fs::path(target).parent_path();
  if (access(folder.c_str(), W_OK | X_OK) != 0)
    failToWrite(path);
  int unnamed =
      open(folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, newFileMode);
  if (unnamed >= 0) {
    contents = File(unnamed, std::move(path));
    return;
  }
  if (errno != EOPNOTSUPP && errno != EISDIR)
    failToWrite(path);
  contents = createScratchFile(folder, path);
  placeholder = createScratchFile(folder, path);
}

void AtomicFile::reserve(uint64_t size) {
  contents.reserve(size);
  if (placeholder.descriptor() >= 0)
    placeholder.reserve(size);
}

void AtomicFile::append(std::span<const std::byte> bytes) {
  contents.write(appended, bytes);
  appended += bytes.size();
}

void AtomicFile::commit() {
  if (stream.descriptor() >= 0)
    copyContents(contents, stream);
  else
    replaceTarget();
}

std::optional<std::string> AtomicFile::commitBeside(std::string_view suffix) {
  if (target.empty())
    return std::nullopt;
  target += suffix;
  replaceTarget();
  return target;
}

void AtomicFile::replaceTarget() {
  // A link cannot replace a file, so it takes a name of its own for a moment.
  fs::path staged = uniqueNameIn(fs::path(target).parent_path());
  std::string self = fmt::format("/proc/self/fd/{}", contents.descriptor());
  BlockedSignals blocked(terminationSignals);
  try {
    if (linkat(AT_FDCWD, self.c_str(), AT_FDCWD, staged.c_str(),
               AT_SYMLINK_FOLLOW) != 0) {
      placeholder = File();
      File copy =
          openOrFail(staged, O_WRONLY | O_CREAT | O_EXCL, contents.path());
      copyContents(contents, copy);
      // A network file system may report a full disk only now.
      copy.sync();
    }
    if (struct stat old{}; stat(target.c_str(), &old) == 0)
      chmod(staged.c_str(), old.st_mode & ACCESSPERMS);
    if (rename(staged.c_str(), target.c_str()) != 0)
      failToWrite(contents.path());
  } catch (...) {
    unlink(staged.c_str());
    throw;
  }
}

void writeFileAtomically(const std::string &path, std::string_view text) {
  AtomicFile file(path);
  file.append(text);
  file.commit();
}

} // namespace hpc
