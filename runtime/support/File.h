#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <utility>

namespace hpc {

/// The text of the current errno.
std::string lastSystemError();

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

  /// Refuses anything but a regular file.
  static File openForReading(const std::string &path);

  void read(uint64_t offset, std::span<std::byte> bytes) const;
  void write(uint64_t offset, std::span<const std::byte> bytes) const;
  [[nodiscard]] std::string readText(uint64_t offset, uint64_t size) const;
  [[nodiscard]] uint64_t size() const;

  [[nodiscard]] int descriptor() const { return handle; }
  [[nodiscard]] const std::string &path() const { return name; }

private:
  int handle = -1;
  std::string name;
};

} // namespace hpc
