#include "runtime/data/Corpus.h"

#include "runtime/artifact/Container.h"
#include "runtime/data/FindFiles.h"
#include "runtime/support/Error.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <set>

namespace hpc::data {

/// Up to this many tokens are all in the checksum. Beyond, a few samples are,
/// because each may cost a seek.
constexpr uint64_t maxSummedTokens = uint64_t{1} << 24;
constexpr uint64_t fewSummedSamples = 256;

Corpus::Corpus(const std::string &path, uint64_t stride, uint64_t length)
    : stride(stride), length(length) {
  FoundFiles found = findTokenFiles(path);
  heldOut = std::move(found.heldOut);
  for (const std::string &name : found.paths) {
    const Layout &layout = mapped.emplace_back(name).layout();
    if (layout.rows > 1 && layout.columns < length)
      throw Error("the rows of '{}' hold {}, but a sample takes {}; export the "
                  "model with a shorter sequence, or save the array flattened",
                  name, countOf(layout.columns, "token"), length);
    firstSamples.push_back(sampleCount() + layout.rows * samplesPerRow(layout));
  }
}

uint64_t Corpus::samplesPerRow(const Layout &layout) const {
  return layout.columns < length ? 0 : (layout.columns - length) / stride + 1;
}

uint64_t Corpus::tokenCount() const {
  uint64_t count = 0;
  for (const TokenFile &file : mapped)
    count += file.layout().tokenCount();
  return count;
}

Corpus::Sample Corpus::operator[](uint64_t index) const {
  auto first = std::ranges::upper_bound(firstSamples, index) - 1;
  const TokenFile &file = mapped[first - firstSamples.begin()];
  uint64_t perRow = samplesPerRow(file.layout());
  index -= *first;
  return {file, index / perRow, index % perRow * stride};
}

std::string Corpus::describeFiles() const {
  std::set<std::string_view> formats;
  for (const TokenFile &file : mapped)
    formats.insert(file.layout().format);
  std::string text = fmt::format("{}", fmt::join(formats, " and "));
  if (mapped.size() > 1)
    text = fmt::format("{} files, {}", mapped.size(), text);
  if (!heldOut.empty())
    text += ", without " + heldOut.front();
  if (heldOut.size() > 1)
    text += fmt::format(" and {} more", heldOut.size() - 1);
  return text;
}

uint64_t Corpus::checksum() const {
  uint64_t total = sampleCount();
  uint64_t count = total * length <= maxSummedTokens
                       ? total
                       : std::min(total, fewSummedSamples);
  Checksum sum;
  sum.add(std::as_bytes(std::span(&total, 1)));
  std::vector<int64_t> tokens(length);
  for (uint64_t i = 0; i < count; ++i) {
    Sample sample = (*this)[i * total / count];
    sample.file.read(sample.row, sample.column, std::span(tokens));
    sum.add(std::as_bytes(std::span(tokens)));
  }
  releasePages();
  return sum.value();
}

void Corpus::releasePages() const {
  for (const TokenFile &file : mapped)
    file.releasePages();
}

} // namespace hpc::data
