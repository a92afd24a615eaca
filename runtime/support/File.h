#pragma once

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace hpc {

/// The text of the current errno.
std::string lastSystemError();

/// Throws an Error that names `path` and the current errno.
[[noreturn]] void failToWrite(const std::string &path);

/// Whether a short write would return now, or does within `patience`. Not so
/// for a pipe that is full, or a terminal that is paused.
bool awaitWritable(int descriptor, std::chrono::milliseconds patience);

/// An open file. Reads and writes name their offset, so forked processes can
/// share one. They move every byte or throw an Error that names the file.
class File {
public:
  File() = default;
  /// Takes ownership of `descriptor`; `path` is for messages.
  File(int descriptor, std::string path)
      : handle(descriptor), name(std::move(path)) {}
  File(File &&other) noexcept { *this = std::move(other); }
  File &operator=(File &&other) noexcept;
  ~File();

  /// `flags` are those of open(2). The error says that `path` cannot be
  /// written.
  static File openForWriting(const std::string &path, int flags);
  /// Refuses anything but a regular file.
  static File openForReading(const std::string &path);

  /// Another descriptor of the same file.
  [[nodiscard]] File duplicate() const;

  void read(uint64_t offset, std::span<std::byte> bytes) const;
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  void write(uint64_t offset, std::string_view text) const {
    write(offset, std::as_bytes(std::span(text)));
  }
  /// Writes at the descriptor's own position, so it serves pipes too.
  void append(std::string_view text) const;
  [[nodiscard]] std::string readText(uint64_t offset, uint64_t size) const;
  [[nodiscard]] uint64_t size() const;
  /// Grows the file to `size`, and claims the disk space now if the file system
  /// can, so that later writes do not find it full.
  void reserve(uint64_t size) const;
  /// Returns once all that was written is on the disk.
  void sync() const;

  [[nodiscard]] int descriptor() const { return handle; }
  [[nodiscard]] const std::string &path() const { return name; }

private:
  int handle = -1;
  std::string name;
};

} // namespace hpc
