#pragma once

#include "runtime/artifact/Artifact_generated.h"
#include "runtime/io/Shard.h"
#include "runtime/support/Mapping.h"
#include "runtime/transport/Peers.h"

#include <optional>

namespace hpc {

/// Compares the outputs with those in a file. Each rank compares its shards,
/// and the process that speaks for them adds up what they found.
class OutputCheck {
public:
  static constexpr double wideTolerance = 1e-4;
  /// When the model computes, or the file is stored, in a 16-bit float.
  static constexpr double narrowTolerance = 3e-2;

  /// Throws an Error unless each tensor in the file has an output's name,
  /// shape and kind of type.
  OutputCheck(const std::string &path, const fb::EntryT &entry, int ranks,
              std::optional<double> tolerance);

  /// A rank may give its shard in several pieces.
  void compare(int rank, size_t output, const Shard &shard,
               const std::byte *data) const;

  /// A collective, after which the lead has what all have found.
  void collect(const Peers &peers) const;

  /// Prints a line for each output, and throws an Error that names the worst
  /// if any is out of tolerance.
  void conclude() const;

private:
  struct Difference {
    double squaredError;
    double squaredReference;
    /// Unequal integers, NaNs, and infinities on one side only.
    int64_t mismatches;
  };

  struct Verdict {
    std::string text;
    /// The error as a multiple of the tolerance.
    double excess;
  };

  [[nodiscard]] std::span<Difference> foundBy(int rank) const {
    return differences.slice(rank * entry.outputs.size(), entry.outputs.size());
  }
  [[nodiscard]] Verdict judge(size_t output, const TensorInfo &expected) const;

  SafetensorsFile reference;
  const fb::EntryT &entry;
  int ranks;
  std::optional<double> tolerance;
  /// By rank, then by output.
  SharedArray<Difference> differences;
};

} // namespace hpc
