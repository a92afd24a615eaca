#include "runtime/launcher/CpuPlan.h"

#include "runtime/support/Host.h"

#include <algorithm>

namespace hpc {

CpuPlan::CpuPlan(int ranks, std::optional<int> threads,
                 std::vector<int> allowed, int usable)
    : ranks(ranks), threads(threads.value_or(std::max(usable / ranks, 1))),
      allowed(std::move(allowed)), usable(usable) {}

CpuPlan CpuPlan::forThisHost(int ranks, std::optional<int> threads) {
  return {ranks, threads, allowedCpus(), usableCpuCount()};
}

std::span<const int> CpuPlan::cpusOf(int rank) const {
  if (!ranksHaveOwnCpus())
    return allowed;
  size_t begin = allowed.size() * rank / ranks;
  size_t end = allowed.size() * (rank + 1) / ranks;
  return std::span(allowed).subspan(begin, end - begin);
}

} // namespace hpc
