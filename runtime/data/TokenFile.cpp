#include "runtime/data/TokenFile.h"

#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

#include <algorithm>
#include <cstring>
#include <sys/mman.h>

namespace hpc::data {

TokenFile::TokenFile(const std::string &path) : name(path) {
  File file = File::openForReading(path);
  matrix = readLayout(file);
  size_t size = file.size();
  void *address =
      mmap(nullptr, size, PROT_READ, MAP_SHARED, file.descriptor(), 0);
  if (address == MAP_FAILED)
    throw Error("cannot map '{}': {}; check `ulimit -v` and vm.max_map_count",
                path, lastSystemError());
  bytes = {static_cast<std::byte *>(address), Unmap{size}};
}

void TokenFile::Unmap::operator()(std::byte *address) const {
  munmap(address, size);
}

void TokenFile::releasePages() const {
  madvise(bytes.get(), bytes.get_deleter().size, MADV_DONTNEED);
}

void TokenFile::releasePages(uint64_t row, uint64_t column,
                             uint64_t count) const {
  // A fault maps the neighbouring pages too, within one page table.
  constexpr uintptr_t tableBytes = uintptr_t{2} << 20;
  auto base = reinterpret_cast<uintptr_t>(bytes.get());
  auto addressOf = [&](uint64_t offset) {
    return base + matrix.start + offset * matrix.type.size;
  };
  uintptr_t first = std::max(base, addressOf(offsetOf(row, column)) /
                                       tableBytes * tableBytes);
  uintptr_t end = std::min<uintptr_t>(
      base + bytes.get_deleter().size,
      roundUp(addressOf(offsetOf(row, column + count - 1) + 1), tableBytes));
  madvise(bytes.get() + (first - base), end - first, MADV_DONTNEED);
}

uint64_t TokenFile::offsetOf(uint64_t row, uint64_t column) const {
  return matrix.isColumnMajor ? column * matrix.rows + row
                              : row * matrix.columns + column;
}

template <typename Visitor>
void TokenFile::visitRow(uint64_t row, uint64_t column, Visitor visitor) const {
  const std::byte *first =
      bytes.get() + matrix.start + offsetOf(row, column) * matrix.type.size;
  uint64_t stride = offsetOf(0, 1);
  auto visitAs = [&]<typename T>(T) {
    visitor([=](uint64_t i) {
      // A header of any length may come first, so tokens need not be aligned.
      T token;
      std::memcpy(&token, first + i * stride * sizeof(T), sizeof(T));
      return token;
    });
  };
  bool isSigned = matrix.type.isSigned;
  switch (matrix.type.size) {
  case 1:
    return isSigned ? visitAs(int8_t{}) : visitAs(uint8_t{});
  case 2:
    return isSigned ? visitAs(int16_t{}) : visitAs(uint16_t{});
  case 4:
    return isSigned ? visitAs(int32_t{}) : visitAs(uint32_t{});
  default:
    return isSigned ? visitAs(int64_t{}) : visitAs(uint64_t{});
  }
}

template <typename T>
void TokenFile::read(uint64_t row, uint64_t column, std::span<T> tokens) const {
  visitRow(row, column, [&](auto tokenAt) {
    for (size_t i = 0; i < tokens.size(); ++i)
      tokens[i] = static_cast<T>(+tokenAt(i));
  });
}
template void TokenFile::read(uint64_t, uint64_t, std::span<int32_t>) const;
template void TokenFile::read(uint64_t, uint64_t, std::span<int64_t>) const;

void TokenFile::check(uint64_t row, uint64_t column, uint64_t count,
                      uint64_t bound) const {
  visitRow(row, column, [&](auto tokenAt) {
    for (uint64_t i = 0; i < count; ++i) {
      // Negative tokens wrap around to beyond any bound.
      if (static_cast<uint64_t>(+tokenAt(i)) < bound)
        continue;
      uint64_t offset = offsetOf(row, column + i);
      throw Error(
          "'{}' ({}) has the token {} at offset {} ({}byte {}), but the model "
          "takes 0 to {}; make the file with the model's own tokenizer",
          name, matrix.format, +tokenAt(i), offset,
          matrix.rows > 1 ? fmt::format("row {}, column {}, ", row, column + i)
                          : "",
          matrix.start + offset * matrix.type.size, bound - 1);
    }
  });
}

} // namespace hpc::data
