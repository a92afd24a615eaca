// Seeded randomness without state: any element can be computed on its own.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>
#include <utility>

namespace hpc::data {

/// Element `index` of the SplitMix64 sequence that starts at `key`.
constexpr uint64_t randomBits(uint64_t key, uint64_t index) {
  uint64_t bits = key + (index + 1) * 0x9e3779b97f4a7c15;
  bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
  bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
  return bits ^ (bits >> 31);
}

/// A random permutation of [0, size) in constant memory. A Feistel network
/// permutes the next power of four; applying it until the result is below
/// `size` again restricts that to a permutation of the range.
///
/// A resumed run relies on the same order: never change the arithmetic.
class Permutation {
public:
  constexpr Permutation(uint64_t size, uint64_t key)
      : size(size), key(key),
        halfBits(
            std::max<int>(minHalfBits, (std::bit_width(size - 1) + 1) / 2)) {}

  constexpr uint64_t operator[](uint64_t index) const {
    do
      index = scramble(index);
    while (index >= size);
    return index;
  }

private:
  /// With narrower halves, some orders are far likelier than others.
  static constexpr int minHalfBits = 4;
  static constexpr int rounds = 6;

  [[nodiscard]] constexpr uint64_t scramble(uint64_t value) const {
    uint64_t mask = (uint64_t{1} << halfBits) - 1;
    uint64_t left = value >> halfBits;
    uint64_t right = value & mask;
    for (int round = 0; round < rounds; ++round) {
      left ^= randomBits(key, right * rounds + round) & mask;
      std::swap(left, right);
    }
    return left << halfBits | right;
  }

  uint64_t size;
  uint64_t key;
  int halfBits;
};

} // namespace hpc::data
