#include "runtime/executor/Executor.h"

#include "runtime/artifact/Describe.h"
#include "runtime/executor/CheckRange.h"
#include "runtime/executor/TorchFallback.h"
#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

#include <algorithm>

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

Executor::Executor(const ArtifactFile &artifact, const fb::EntryT &entry,
                   int rank, int threads, const TensorSources &sources,
                   Transport &transport)
    : threads(threads), transport(transport),
      coordinates(RankGrid(artifact.table()).coordinates(rank)),
      device(createCpuDevice(threads)),
      weights(artifact.table(), entry, rank, sources, *device),
      arena(Mapping::createPrivate(entry.arena_bytes)),
      scratch(findScratch(entry, arena.data())) {
  if (std::vector<std::byte> code = artifact.readCode(); !code.empty())
    device->loadCode(code);
  for (const auto &call : entry.calls)
    kernels.push_back(prepare(*call));
}

std::vector<TensorView>
Executor::bind(const std::vector<std::unique_ptr<fb::ViewT>> &views) const {
  std::vector<TensorView> bound;
  for (const auto &view : views) {
    std::byte *base = view->space == fb::Space::Arena
                          ? arena.data()
                          : weights.plain(view->weight);
    bound.push_back(
        {base + view->offset, view->dtype, view->shape, view->strides});
  }
  return bound;
}

std::unique_ptr<Kernel> Executor::prepare(const fb::CallT &call) {
  std::vector<TensorView> inputs = bind(call.inputs);
  std::vector<TensorView> outputs = bind(call.outputs);
  switch (call.op.type) {
  case fb::Op::Generated: {
    const fb::GeneratedT &op = *call.op.AsGenerated();
    inputs.insert(inputs.end(), outputs.begin(), outputs.end());
    return device->prepareGenerated(op.symbol, op.rows, inputs, coordinates);
  }
  case fb::Op::Matmul: {
    const fb::ViewT &rhs = *call.inputs[1];
    if (rhs.space == fb::Space::Weight && weights.packed(rhs.weight))
      return device->prepareMatmul(inputs[0], *weights.packed(rhs.weight),
                                   outputs[0]);
    return device->prepareMatmul(inputs[0], inputs[1], outputs[0]);
  }
  case fb::Op::Attention: {
    const fb::AttentionT &op = *call.op.AsAttention();
    return device->prepareAttention(inputs, outputs[0], op.scale, op.causal);
  }
  case fb::Op::Collective:
    return transport.prepare(*call.op.AsCollective(), inputs[0], outputs[0],
                             "the collective " + describeCall(call));
  case fb::Op::CheckRange:
    return prepareCheckRange(*call.op.AsCheckRange(), inputs[0]);
  case fb::Op::Aten:
    return prepareTorchFallback(*call.op.AsAten(), inputs, outputs, threads,
                                describeCall(call));
  case fb::Op::NONE:
    break;
  }
  throw Error("internal error: a call has no op");
}

void Executor::step() {
  for (const std::unique_ptr<Kernel> &kernel : kernels)
    kernel->run();
}

void Executor::step(std::span<TimePoint> timeline) {
  timeline[0] = std::chrono::steady_clock::now();
  for (size_t i = 0; i < kernels.size(); ++i) {
    kernels[i]->run();
    timeline[i + 1] = std::chrono::steady_clock::now();
  }
}

void Executor::poison() {
  // All bits set is a NaN in every float type.
  for (std::span<std::byte> gap : scratch)
    std::ranges::fill(gap, std::byte{0xff});
  device->poisonScratch();
}

} // namespace hpc
