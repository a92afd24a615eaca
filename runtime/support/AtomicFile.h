#pragma once

#include "runtime/support/File.h"

#include <optional>
#include <string>
#include <string_view>

namespace hpc {

/// A file that appears whole on commit(), or not at all.
///
/// Until then it has no name, so even SIGKILL leaves nothing behind. It is
/// copied to its place if the file system cannot give it a name later (NFS), or
/// if the target cannot be replaced (/dev/stdout, a pipe); for such a target it
/// is built in the temporary folder.
/// A symbolic link is followed, not replaced.
class AtomicFile {
public:
  /// No file, for a rank that leaves the writing to another.
  AtomicFile() = default;
  /// Throws an Error now if `path` cannot be written.
  explicit AtomicFile(std::string path);

  /// Adds to what earlier calls of append() wrote.
  void append(std::span<const std::byte> bytes);
  void append(std::string_view text) { append(std::as_bytes(std::span(text))); }
  /// The contents so far, for writing at any offset and from forked processes.
  [[nodiscard]] const File &file() const { return contents; }

  /// Claims the disk space that a file of `size` needs, to commit() as well.
  void reserve(uint64_t size);

  void commit();
  /// Appears under the path plus `suffix` instead, and returns that. A pipe or
  /// device has nothing beside it, so then nothing appears.
  std::optional<std::string> commitBeside(std::string_view suffix);

private:
  void replaceTarget();

  /// The path with links resolved.
  std::string target;
  /// Open if the target is written in place.
  File stream;
  File contents;
  /// Open if `contents` will be copied beside itself; it holds room for that.
  File placeholder;
  uint64_t appended = 0;
};

/// A file in `folder` that ends with its last user. Errors call it `path`.
File createScratchFile(const std::string &folder, const std::string &path);

/// Such as /dev/stdout, which must be appended to even if it is a regular file.
bool namesOpenDescriptor(const std::string &path);

void writeFileAtomically(const std::string &path, std::string_view text);

} // namespace hpc
