#pragma once

#include <array>
#include <cstdint>

namespace hpc::cpu {

/// What happens to a band, in order. Each phase needs all of the one before.
enum class Phase : uint8_t {
  /// Tiles of rows: waits for x and dy, and copies them side by side.
  Gather,
  /// Blocks of g = x gate, u = x up, and dh = dy down^T.
  Expand,
  /// Tiles of rows: h, or the gradients of g, u and the routing weight.
  Activate,
  /// Blocks of h down, or of dx = dg gate^T + du up^T.
  Project,
  /// Tiles of rows: hands those back.
  Return,
  /// Blocks of the expert's gradients.
  Learn,
};
inline constexpr int phaseCount = static_cast<int>(Phase::Learn) + 1;

/// Neighbouring rows of one expert, which share one reading of its weights.
struct Band {
  /// Enough to make that reading cheap, while a band's values stay in cache.
  static constexpr int64_t maxRows = 384;

  /// A band's work is a list of units, each a tile or a block of one phase.
  [[nodiscard]] uint32_t units() const { return starts.back(); }
  [[nodiscard]] uint32_t startOf(Phase phase) const {
    return starts[static_cast<int>(phase)];
  }
  [[nodiscard]] uint32_t endOf(Phase phase) const {
    return starts[static_cast<int>(phase) + 1];
  }
  [[nodiscard]] Phase phaseOf(uint32_t unit) const {
    int phase = 0;
    while (unit >= starts[phase + 1])
      ++phase;
    return static_cast<Phase>(phase);
  }

  int64_t expert = 0;
  /// Among all rows that this rank owns.
  int64_t first = 0, rows = 0;
  /// The band before it is of the same expert.
  bool continues = false;
  /// The first unit of each phase, and the end of the last.
  std::array<uint32_t, phaseCount + 1> starts{};
};

} // namespace hpc::cpu
