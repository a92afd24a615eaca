#include "runtime/experts/ExpertLayers.h"

#include "runtime/artifact/Entries.h"
#include "runtime/experts/Capacity.h"
#include "runtime/support/Shape.h"

namespace hpc {
namespace {

std::vector<const fb::CallT *> expertCallsOf(const fb::EntryT &stage,
                                             bool evaluates) {
  std::vector<const fb::CallT *> calls;
  if (evaluates && evaluationOf(stage))
    calls = expertCallsOf(*evaluationOf(stage), /*evaluates=*/false);
  for (const auto &call : stage.calls)
    if (expertsOf(*call))
      calls.push_back(call.get());
  return calls;
}

} // namespace

bool hasExperts(const fb::EntryT &entry) {
  return std::ranges::any_of(stagesOf(entry), [](const fb::EntryT *stage) {
    return !expertCallsOf(*stage, /*evaluates=*/true).empty();
  });
}

std::vector<ExpertLayer> expertLayersOf(const fb::EntryT &stage,
                                        const RankGrid &grid) {
  std::vector<ExpertLayer> layers;
  std::set<int> seen;
  for (const auto &call : stage.calls) {
    const fb::ExpertsT *options = expertsOf(*call);
    if (call->op.AsMoe() && seen.insert(options->layer).second)
      layers.push_back({options->layer, call.get(), call->inputs[3]->shape[0],
                        options->dispatch == fb::Dispatch::Push &&
                            grid.groupSize(options->axes) > 1});
  }
  return layers;
}

uint64_t plannedExchangeBytes(const fb::EntryT &stage, const RankGrid &grid,
                              bool evaluates, bool inMessages) {
  std::map<std::pair<std::vector<int>, bool>, ExchangeRoom> rooms;
  for (const fb::CallT *call : expertCallsOf(stage, evaluates)) {
    const fb::ExpertsT *options = expertsOf(*call);
    int members = grid.groupSize(options->axes);
    if (members == 1)
      continue;
    const fb::ViewT &x = *call->inputs[0];
    ExchangeRoom room =
        ExchangeRoom::atFirst(elementCount(call->inputs[1]->shape),
                              {saturatedProduct(x.shape[1], sizeOf(x.dtype)),
                               call->op.type == fb::Op::MoeBackward},
                              members, options->dispatch == fb::Dispatch::Push,
                              options->capacity_factor);
    rooms.try_emplace({options->axes, room.pushes}, room)
        .first->second.include(room);
  }
  uint64_t bytes = 0;
  for (const auto &[key, room] : rooms)
    bytes += room.bytes(inMessages);
  return bytes;
}

} // namespace hpc
