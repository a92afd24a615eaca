#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <array>
#include <cstdint>
#include <string_view>

namespace hpc {

enum class Decay : uint8_t { Constant, Cosine, Linear };

/// As --lr-schedule spells them, indexed by Decay.
inline constexpr std::array<std::string_view, 3> decayNames = {
    "constant", "cosine", "linear"};

/// A linear warm-up to `peak`, and then a decay that would reach `floor` in the
/// step after the last. docs/hpc-run.md gives the equal in torch.optim.
struct Schedule {
  double peak = 1e-3;
  double floor = 0;
  int64_t warmupSteps = 0;
  int64_t totalSteps = 1;
  Decay decay = Decay::Constant;

  /// Steps count from 1.
  [[nodiscard]] double rateAt(int64_t step) const;
};

/// All that decides a training run besides its program, weights and batches.
struct TrainingSettings {
  /// Starts from the defaults of torch.optim.
  explicit TrainingSettings(fb::Optimizer optimizer)
      : weightDecay(optimizer == fb::Optimizer::AdamW ? 1e-2 : 0) {}

  Schedule schedule;
  double weightDecay;
  std::array<double, 2> betas = {0.9, 0.999};
  double epsilon = 1e-8;
  /// The largest norm of the gradients; zero for none.
  double clip = 0;
  uint64_t seed = 0;
};

/// How far a run has come. A skipped step is no update.
struct TrainingPosition {
  int64_t steps = 0;
  int64_t updates = 0;
};

} // namespace hpc
