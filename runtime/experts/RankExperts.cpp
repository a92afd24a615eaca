#include "runtime/experts/RankExperts.h"

#include "runtime/experts/GroupExchange.h"
#include "runtime/support/Error.h"

namespace hpc {

RankExperts::RankExperts(RankGrid grid, int rank, Transport &transport)
    : grid(std::move(grid)), rank(rank), transport(transport) {}

RankExperts::~RankExperts() = default;

ExpertCapacity *RankExperts::capacityOf(const ExpertCall &call) {
  const fb::ExpertsT &options = call.options;
  int members = grid.groupSize(options.axes);
  if (members == 1 || options.dispatch != fb::Dispatch::Push)
    return nullptr;
  return &capacities
              .try_emplace({options.layer, call.slots()}, call.slots(), members,
                           options.capacity_factor, options.capacity_growth)
              .first->second;
}

std::shared_ptr<ExpertExchange>
RankExperts::createExchange(const ExpertCall &call, std::string label) {
  const fb::ExpertsT &options = call.options;
  if (grid.groupSize(options.axes) == 1)
    return nullptr;
  GroupKey key{options.axes, options.dispatch};
  if (!groups.contains(key))
    groups.emplace(
        key, std::make_unique<ExpertGroup>(
                 transport, options, grid.group(options.axes, rank), rank));
  ExpertGroup &group = *groups.at(key);
  if (!group.link)
    throw Error("this transport cannot carry {}; compile the model without "
                "--ep",
                label);
  return createGroupExchange(group, capacityOf(call), call, std::move(label));
}

void RankExperts::poison() {
  for (auto &[key, group] : groups)
    group->poisons = true;
}

int64_t RankExperts::largestCapacity() const {
  int64_t largest = 0;
  for (const auto &[key, capacity] : capacities)
    largest = std::max(largest, capacity.rows());
  return largest;
}

int64_t RankExperts::growths() const {
  int64_t sum = 0;
  for (const auto &[key, capacity] : capacities)
    sum += capacity.growths();
  return sum;
}

} // namespace hpc
