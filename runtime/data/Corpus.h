#pragma once

#include "runtime/data/TokenFile.h"

#include <cstdint>
#include <string>
#include <vector>

namespace hpc::data {

/// Token files cut into numbered samples. A sample starts every `stride` tokens
/// of a row, and never reaches into the next row or file.
class Corpus {
public:
  struct Sample {
    const TokenFile &file;
    uint64_t row;
    uint64_t column;
  };

  /// Samples hold `length` tokens, which is at least `stride`.
  Corpus(const std::string &path, uint64_t stride, uint64_t length);

  [[nodiscard]] uint64_t sampleCount() const { return firstSamples.back(); }
  [[nodiscard]] uint64_t tokenCount() const;
  [[nodiscard]] const std::vector<TokenFile> &files() const { return mapped; }
  Sample operator[](uint64_t index) const;

  /// Such as "llm.c" or "3 files, Megatron, without val.bin".
  [[nodiscard]] std::string describeFiles() const;
  /// Of the samples' values, so it outlasts a change of name or format.
  [[nodiscard]] uint64_t checksum() const;
  void releasePages() const;

private:
  [[nodiscard]] uint64_t samplesPerRow(const Layout &layout) const;

  uint64_t stride;
  uint64_t length;
  std::vector<TokenFile> mapped;
  /// For each file, and then the total.
  std::vector<uint64_t> firstSamples{0};
  std::vector<std::string> heldOut;
};

} // namespace hpc::data
