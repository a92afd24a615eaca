#include "runtime/driver/OutputCheck.h"

#include "runtime/artifact/Describe.h"
#include "runtime/support/Elements.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <cmath>

namespace hpc {
namespace {

bool isNarrowFloat(fb::DType dtype) {
  return isFloat(dtype) && sizeOf(dtype) == 2;
}

bool computesInNarrowFloats(const fb::EntryT &entry) {
  return std::ranges::any_of(entry.calls, [](const auto &call) {
    return std::ranges::any_of(call->outputs, [](const auto &view) {
      return isNarrowFloat(view->dtype);
    });
  });
}

/// Passes each element of a shard and its reference, both as `wideType`.
template <typename Wide, typename Visit>
void forEachPair(fb::DType wideType, fb::DType dtype, const std::byte *data,
                 const FileTensor &reference, const Shard &shard, Visit visit) {
  constexpr int64_t chunk = 1 << 14;
  std::vector<Wide> actual(chunk);
  std::vector<Wide> expected(chunk);
  forEachRun(reference.info.shape, shard, chunk, [&](Run run) {
    element::convert(dtype, data + run.shardIndex * sizeOf(dtype), wideType,
                     actual.data(), run.count);
    readElements(reference, run.wholeIndex, run.count, wideType,
                 expected.data());
    for (int64_t i = 0; i < run.count; ++i)
      visit(actual[i], expected[i]);
  });
}

} // namespace

OutputCheck::OutputCheck(const std::string &path, const fb::EntryT &entry,
                         int ranks, std::optional<double> tolerance)
    : reference(path), entry(entry), ranks(ranks), tolerance(tolerance),
      differences(entry.outputs.size() * ranks) {
  std::vector<std::string> problems;
  if (reference.tensors().empty())
    problems.emplace_back("it holds no tensor");
  for (const auto &[name, info] : reference.tensors()) {
    auto port = std::ranges::find(entry.outputs, name, &fb::PortT::name);
    if (port == entry.outputs.end())
      problems.push_back(fmt::format("'{}' is not an output", name));
    else if (fb::DType dtype = (*port)->view->dtype;
             info.shape != (*port)->shape ||
             isFloat(info.dtype) != isFloat(dtype))
      problems.push_back(fmt::format("'{}' is {}; expected {}", name,
                                     describeType(info.dtype, info.shape),
                                     describeType(dtype, (*port)->shape)));
  }
  if (!problems.empty())
    throw Error("cannot check against '{}':{}\nThe outputs are {}.", path,
                indentedLines(problems), describePorts(entry.outputs));
}

void OutputCheck::compare(int rank, size_t output, const Shard &shard,
                          const std::byte *data) const {
  const fb::PortT &port = *entry.outputs[output];
  const TensorInfo *info = reference.find(port.name);
  if (!info)
    return;
  FileTensor tensor{&reference.file(), *info};
  fb::DType dtype = port.view->dtype;
  Difference found = foundBy(rank)[output];
  auto compareFloats = [&](double actual, double expected) {
    if (std::isfinite(actual) && std::isfinite(expected)) {
      found.squaredError += (actual - expected) * (actual - expected);
      found.squaredReference += expected * expected;
    } else if (actual != expected) {
      ++found.mismatches;
    }
  };
  auto compareIntegers = [&](int64_t actual, int64_t expected) {
    found.mismatches += actual != expected ? 1 : 0;
  };
  if (isFloat(dtype))
    forEachPair<double>(fb::DType::F64, dtype, data, tensor, shard,
                        compareFloats);
  else
    forEachPair<int64_t>(fb::DType::I64, dtype, data, tensor, shard,
                         compareIntegers);
  foundBy(rank)[output] = found;
}

void OutputCheck::collect(const Peers &peers) const {
  peers.collect(
      [&](int rank) { return std::as_writable_bytes(foundBy(rank)); });
}

OutputCheck::Verdict OutputCheck::judge(size_t output,
                                        const TensorInfo &expected) const {
  Difference total{};
  for (int rank = 0; rank < ranks; ++rank) {
    const Difference &part = foundBy(rank)[output];
    total.squaredError += part.squaredError;
    total.squaredReference += part.squaredReference;
    total.mismatches += part.mismatches;
  }
  if (total.mismatches > 0)
    return {fmt::format("{} of {} values {}", total.mismatches,
                        elementCount(expected.shape),
                        isFloat(expected.dtype)
                            ? "are NaN, or infinite on one side only"
                            : "differ"),
            INFINITY};
  if (!isFloat(expected.dtype))
    return {"equal", 0};

  double limit = tolerance.value_or(isNarrowFloat(expected.dtype) ||
                                            computesInNarrowFloats(entry)
                                        ? narrowTolerance
                                        : wideTolerance);
  double error = total.squaredError == 0
                     ? 0
                     : std::sqrt(total.squaredError / total.squaredReference);
  // Squares of huge f64 values overflow, and then nothing can be said.
  if (std::isnan(error))
    error = INFINITY;
  return {
      fmt::format("relative L2 error {:.2e} (tolerance {:g})", error, limit),
      error == 0 ? 0 : error / limit};
}

void OutputCheck::conclude() const {
  std::string worstName;
  Verdict worst{"", -1};
  for (size_t output = 0; output < entry.outputs.size(); ++output) {
    const std::string &name = entry.outputs[output]->name;
    const TensorInfo *expected = reference.find(name);
    if (!expected) {
      fmt::println("{}: not checked, as '{}' lacks it", name, reference.path());
      continue;
    }
    Verdict verdict = judge(output, *expected);
    fmt::println("{}: {}", name, verdict.text);
    if (verdict.excess > worst.excess) {
      worst = verdict;
      worstName = name;
    }
  }
  if (worst.excess > 1)
    throw Error("the outputs do not match '{}'; the worst is '{}': {}",
                reference.path(), worstName, worst.text);
  fmt::println("The outputs match '{}'; the worst is '{}'.", reference.path(),
               worstName);
}

} // namespace hpc
