// The bytes of each kind of token file.
#pragma once

#include "runtime/data/Batches.h"
#include "test/runtime/Fixtures.h"

#include <fmt/format.h>

#include <fstream>
#include <numeric>

namespace hpc::test {

using Tokens = std::vector<int64_t>;

inline Tokens countingTokens(size_t count, int64_t first = 0) {
  Tokens tokens(count);
  std::iota(tokens.begin(), tokens.end(), first);
  return tokens;
}

inline std::string rawTokens(const Tokens &tokens, size_t size = 2) {
  std::string bytes;
  for (const int64_t &token : tokens)
    bytes.append(reinterpret_cast<const char *>(&token), size);
  return bytes;
}

inline std::string llmcHeader(int64_t magic, int64_t version, int64_t count) {
  std::string bytes = rawTokens({magic, version, count}, 4);
  bytes.resize(1024);
  return bytes;
}

inline std::string npyWith(const std::string &dictionary, char version = 1) {
  return "\x93NUMPY" + std::string{version, 0} +
         rawTokens({std::ssize(dictionary)}, version == 1 ? 2 : 4) + dictionary;
}

inline std::string npyHeader(std::string_view type, std::string_view shape,
                             char version = 1, bool columnMajor = false) {
  return npyWith(
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': ({}), }} \n",
                  type, columnMajor ? "True" : "False", shape),
      version);
}

/// One document for each of `lengths`.
inline std::string megatronIndex(char code, int64_t size,
                                 const Tokens &lengths) {
  Tokens offsets(lengths.size());
  std::exclusive_scan(lengths.begin(), lengths.end(), offsets.begin(), 0L);
  for (int64_t &offset : offsets)
    offset *= size;
  int64_t count = std::ssize(lengths);
  return std::string("MMIDIDX\0\0", 9) + rawTokens({1}, 8) + code +
         rawTokens({count, count + 1}, 8) + rawTokens(lengths, 4) +
         rawTokens(offsets, 8) + rawTokens(countingTokens(count + 1), 8);
}

class WithTokenFiles : public InFolder {
protected:
  std::string save(std::string_view name, const std::string &bytes) {
    std::ofstream(path(name), std::ios::binary) << bytes;
    return path(name);
  }

  [[nodiscard]] Batches open(const std::string &source) const {
    BatchOptions chosen = options;
    chosen.path = source;
    return Batches(chosen);
  }

  [[nodiscard]] Tokens batchOf(const Batches &batches, int64_t step,
                               BatchField field = BatchField::Inputs) const {
    Tokens tokens(options.batchSize * options.sequenceLength);
    batches.fill(step, 0, options.batchSize, field, fb::DType::I64,
                 tokens.data());
    return tokens;
  }

  /// The batches of steps [first, end), end to end.
  [[nodiscard]] Tokens stepsOf(const Batches &batches, int64_t first,
                               int64_t end) const {
    Tokens tokens;
    for (int64_t step = first; step < end; ++step)
      std::ranges::copy(batchOf(batches, step), std::back_inserter(tokens));
    return tokens;
  }

  BatchOptions options{
      .seed = 1, .batchSize = 3, .sequenceLength = 4, .vocabularySize = 1000};
};

} // namespace hpc::test
