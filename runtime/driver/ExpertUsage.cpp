#include "runtime/driver/ExpertUsage.h"

#include "runtime/driver/JsonText.h"

namespace hpc {
namespace {

std::vector<std::vector<ExpertLayer>> layersByStage(const fb::EntryT &entry,
                                                    const RankGrid &grid) {
  std::vector<std::vector<ExpertLayer>> layers;
  for (const fb::EntryT *stage : stagesOf(entry))
    layers.push_back(expertLayersOf(*stage, grid));
  return layers;
}

} // namespace

ExpertUsage::ExpertUsage(const fb::ArtifactT &artifact, const fb::EntryT &entry)
    : grid(artifact), layers(layersByStage(entry, grid)),
      stride(findLongestRecord()), values(grid.rankCount() * stride) {}

size_t ExpertUsage::findLongestRecord() const {
  size_t longest = 0;
  for (const auto &ofStage : layers) {
    size_t length = ofStage.empty() ? 0 : FirstRows;
    for (const ExpertLayer &layer : ofStage)
      length += layer.ownExperts;
    longest = std::max(longest, length);
  }
  return longest;
}

void ExpertUsage::record(int rank, const Executor &executor) const {
  if (stride == 0)
    return;
  if (Accelerator *gpu = executor.memory().accelerator())
    gpu->collectExpertLoads();
  std::span<int64_t> own = valuesOf(rank);
  own[Capacity] = executor.experts().largestCapacity();
  own[Growths] = executor.experts().growths();
  own[Steps] = executor.stepsRun();
  auto next = own.begin() + FirstRows;
  for (const ExpertLayer &layer : layers[grid.stageOf(rank)]) {
    // A call that no task runs is never prepared.
    if (auto load = executor.expertLoads().find(layer.number);
        load != executor.expertLoads().end())
      std::ranges::copy(load->second.rows, next);
    next += layer.ownExperts;
  }
}

void ExpertUsage::collect(const Peers &peers) const {
  peers.collect(
      [&](int rank) { return std::as_writable_bytes(valuesOf(rank)); });
}

void ExpertUsage::describe(int rank, nlohmann::json &fields) const {
  std::span<const int64_t> own = valuesOf(rank);
  size_t next = FirstRows;
  for (const ExpertLayer &layer : layers[grid.stageOf(rank)]) {
    if (layer.pushesRows)
      fields["moe_capacity"] = own[Capacity];
    fields["moe_growths"] = own[Growths];
    std::vector<double> rows;
    for (int64_t total : own.subspan(next, layer.ownExperts))
      rows.push_back(static_cast<double>(total) /
                     static_cast<double>(std::max<int64_t>(own[Steps], 1)));
    next += layer.ownExperts;
    fields["moe_load"].push_back({{"layer", layer.number},
                                  {"module", layer.firstCall->module_path},
                                  {"rows", rows}});
  }
}

} // namespace hpc
