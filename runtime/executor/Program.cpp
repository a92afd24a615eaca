#include "runtime/executor/Program.h"

#include "runtime/artifact/Container.h"
#include "runtime/artifact/Entries.h"
#include "runtime/support/Shape.h"

#include <algorithm>
#include <array>

namespace hpc {
namespace {

std::vector<std::span<std::byte>> findScratch(const fb::EntryT &stage,
                                              std::byte *arena) {
  std::vector<std::pair<uint64_t, uint64_t>> taken = {
      {stage.arena_bytes, stage.arena_bytes}};
  for (const auto &input : stage.inputs) {
    const fb::ViewT &view = *input->view;
    taken.emplace_back(view.offset,
                       view.offset + byteCount(view.dtype, view.shape));
  }
  std::ranges::sort(taken);
  std::vector<std::span<std::byte>> gaps;
  uint64_t position = 0;
  for (auto [begin, end] : taken) {
    if (begin > position)
      gaps.emplace_back(arena + position, arena + begin);
    position = std::max(position, end);
  }
  return gaps;
}

/// After how many micro-batches the call's operands are in the same slots
/// again.
int64_t slotPeriodOf(const fb::CallT &call, int64_t microbatches) {
  int64_t period = 1;
  for (const auto *views : {&call.inputs, &call.outputs})
    for (const auto &view : *views)
      period = std::min(std::lcm(period, view->slots), microbatches);
  return period;
}

} // namespace

Program::Program(const fb::EntryT &stage, int microbatches, Device &device,
                 std::byte *arena, const Prepare &prepare, RankMemory memory,
                 const Describe &describe)
    : stage(stage), microbatches(microbatches), device(device), memory(memory),
      arena(arena), scratch(findScratch(stage, arena)) {
  for (const auto &call : stage.calls)
    kernels.emplace_back(slotPeriodOf(*call, microbatches));
  walkStep(stage, microbatches, [&](size_t call, int microbatch) {
    if (std::unique_ptr<Kernel> &kernel = kernelOf(call, microbatch); !kernel)
      kernel = prepare(*stage.calls[call], microbatch);
  });
  if (!memory.accelerator())
    return;
  std::vector<StepCall> calls;
  walkStep(stage, microbatches, [&](size_t call, int microbatch) {
    StepCall &added =
        calls.emplace_back(describe(*stage.calls[call], microbatch));
    added.kernel = kernelOf(call, microbatch).get();
    added.microbatch = microbatch;
  });
  schedule = memory.accelerator()->schedule(std::move(calls));
}

void Program::setSeed(uint64_t seed, int64_t step) {
  // Hashed, so that neighbouring seeds and steps give unrelated keys.
  std::array<uint64_t, 2> both = {seed, static_cast<uint64_t>(step)};
  randomKey = Checksum::of(std::as_bytes(std::span(both)));
}

void Program::run(std::span<TimePoint> timeline) {
  if (stage.seed)
    memory.copyIn(arena + stage.seed->offset,
                  std::as_bytes(std::span(&randomKey, 1)));
  if (schedule)
    return schedule->run(timeline);
  auto nextTime = timeline.begin();
  auto recordTime = [&] {
    if (nextTime != timeline.end())
      *nextTime++ = std::chrono::steady_clock::now();
  };
  recordTime();
  walkStep(stage, microbatches, [&](size_t call, int microbatch) {
    device.setMicrobatch(microbatch);
    kernelOf(call, microbatch)->run();
    recordTime();
  });
}

void Program::poison() {
  // All bits set is a NaN in every float type.
  for (std::span<std::byte> gap : scratch)
    memory.fill(gap, std::byte{0xff});
  device.poisonScratch();
}

} // namespace hpc
