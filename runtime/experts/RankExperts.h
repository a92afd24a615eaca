#pragma once

#include "runtime/artifact/RankGrid.h"
#include "runtime/experts/Capacity.h"
#include "runtime/kernels/ExpertCall.h"
#include "runtime/transport/Transport.h"

#include <map>

namespace hpc {

class ExpertGroup;

/// What one rank's mixtures of experts keep from call to call. It must outlive
/// their kernels, and the transport must outlive it.
class RankExperts {
public:
  RankExperts(RankGrid grid, int rank, Transport &transport);
  ~RankExperts();

  /// That of the call's layer. Null unless it pushes rows to other ranks.
  [[nodiscard]] ExpertCapacity *capacityOf(const ExpertCall &call);
  /// For a call on the CPU; null if it has all experts. `label` names it in
  /// errors. Throws an Error if the transport cannot carry rows.
  [[nodiscard]] std::shared_ptr<ExpertExchange>
  createExchange(const ExpertCall &call, std::string label);

  /// From now on, the exchanges leave NaN behind, to expose stale reads.
  void poison();

  /// The most rows of any layer, and the growths of all.
  [[nodiscard]] int64_t largestCapacity() const;
  [[nodiscard]] int64_t growths() const;

private:
  using GroupKey = std::pair<std::vector<int>, fb::Dispatch>;

  RankGrid grid;
  int rank;
  Transport &transport;
  /// By layer and slots: an evaluation may cut the batch otherwise.
  std::map<std::pair<int, int64_t>, ExpertCapacity> capacities;
  std::map<GroupKey, std::unique_ptr<ExpertGroup>> groups;
};

} // namespace hpc
