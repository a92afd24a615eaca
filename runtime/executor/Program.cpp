#include "runtime/executor/Program.h"

#include "runtime/artifact/Container.h"
#include "runtime/artifact/Entries.h"
#include "runtime/support/Shape.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace hpc {
namespace {

std::vector<std::span<std::byte>> findScratch(const fb::EntryT &entry,
                                              std::byte *arena) {
  std::vector<std::pair<uint64_t, uint64_t>> taken = {
      {entry.arena_bytes, entry.arena_bytes}};
  for (const auto &input : entry.inputs) {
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

} // namespace

Program::Program(const fb::EntryT &entry, int microbatches, Device &device,
                 std::byte *arena, std::vector<std::unique_ptr<Kernel>> kernels)
    : entry(entry), microbatches(microbatches), device(device), arena(arena),
      scratch(findScratch(entry, arena)), kernels(std::move(kernels)) {}

void Program::setSeed(uint64_t seed, int64_t step) {
  // Hashed, so that neighbouring seeds and steps give unrelated keys.
  std::array<uint64_t, 2> both = {seed, static_cast<uint64_t>(step)};
  randomKey = Checksum::of(std::as_bytes(std::span(both)));
}

void Program::run(std::span<TimePoint> timeline) {
  if (entry.seed)
    std::memcpy(arena + entry.seed->offset, &randomKey, sizeof(randomKey));
  auto nextTime = timeline.begin();
  auto recordTime = [&] {
    if (nextTime != timeline.end())
      *nextTime++ = std::chrono::steady_clock::now();
  };
  recordTime();
  walkStep(
      entry, microbatches, [&](int index) { device.setMicrobatch(index); },
      [&](size_t call) {
        kernels[call]->run();
        recordTime();
      });
}

void Program::poison() {
  // All bits set is a NaN in every float type.
  for (std::span<std::byte> gap : scratch)
    std::ranges::fill(gap, std::byte{0xff});
  device.poisonScratch();
}

} // namespace hpc
