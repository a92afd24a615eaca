// The layout of a .hpc file, in little-endian order:
//
//   ContainerHeader | table (Artifact.fbs) | zeros | blob 0 | zeros | blob 1
//   ...
//
// The header holds the checksums of itself and the table, and the table those
// of the blobs. With the padding known to be zero, they cover every byte.
#pragma once

#include "runtime/support/File.h"

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

struct XXH3_state_s;

namespace hpc {

inline constexpr std::array containerMagic = {'\x89', 'H',  'P',    'C',
                                              '\r',   '\n', '\x1a', '\n'};
inline constexpr uint64_t formatVersion = 2;
/// Each version only adds to the one before it, so all of them open.
inline constexpr uint64_t oldestFormatVersion = 1;
inline constexpr uint64_t blobAlignment = 64;

/// Every format version keeps this header, so that an old runtime can tell a
/// newer file from a damaged one.
struct ContainerHeader {
  std::array<char, 8> magic = containerMagic;
  uint64_t version = formatVersion;
  uint64_t fileSize = 0;
  uint64_t tableSize = 0;
  uint64_t tableChecksum = 0;
  /// Of the fields above.
  uint64_t headerChecksum = 0;

  [[nodiscard]] uint64_t computeChecksum() const;
};

/// The 64-bit XXH3 of bytes that come in pieces.
class Checksum {
public:
  Checksum();
  void add(std::span<const std::byte> bytes);
  [[nodiscard]] uint64_t value() const;

  static uint64_t of(std::span<const std::byte> bytes);
  /// Of the bytes [begin, end), which it reads through a small buffer.
  static uint64_t of(const File &file, uint64_t begin, uint64_t end);

private:
  struct Free {
    void operator()(XXH3_state_s *state) const;
  };
  std::unique_ptr<XXH3_state_s, Free> state;
};

} // namespace hpc
