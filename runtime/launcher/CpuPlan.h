#pragma once

#include <optional>
#include <span>
#include <vector>

namespace hpc {

/// How the ranks on this host share its CPUs.
class CpuPlan {
public:
  /// `usable` of the `allowed` CPUs can be busy at once. Unless `threads` is
  /// given, they are divided among the ranks.
  CpuPlan(int ranks, std::optional<int> threads, std::vector<int> allowed,
          int usable);
  static CpuPlan forThisHost(int ranks, std::optional<int> threads);

  [[nodiscard]] int rankCount() const { return ranks; }
  [[nodiscard]] int threadsPerRank() const { return threads; }
  [[nodiscard]] bool ranksHaveOwnCpus() const {
    return ranks * threads <= usable;
  }

  /// If ranks have their own CPUs, these are disjoint. They still cover all the
  /// allowed ones, so that two small jobs are not pinned on top of each other.
  [[nodiscard]] std::span<const int> cpusOf(int rank) const;

private:
  int ranks;
  int threads;
  std::vector<int> allowed;
  int usable;
};

} // namespace hpc
