#include "runtime/executor/RankWeights.h"

#include "runtime/artifact/Views.h"

namespace hpc {
namespace {

uint64_t alignWeight(uint64_t bytes, RankMemory access) {
  constexpr uint64_t cacheLine = 64;
  return roundUp(bytes,
                 access.accelerator() ? Accelerator::alignment : cacheLine);
}

uint64_t shardBytes(const fb::ArtifactT &artifact, int index) {
  const fb::WeightT &weight = *artifact.weights[index];
  return byteCount(memoryTypeOf(artifact, weight),
                   RankGrid(artifact).shardOf(weight, 0).shape);
}

std::unique_ptr<PackedWeight> pack(Device &device, const FileTensor &source,
                                   const Shard &shard,
                                   const fb::CallT &matmul) {
  const fb::ViewT &lhs = *matmul.inputs[0];
  const fb::ViewT &rhs = *matmul.inputs[1];
  MatrixSource matrix{.dtype = rhs.dtype,
                      .k = lhs.shape.back(),
                      .n = rhs.shape.back(),
                      .transposed = layoutOver(rhs, shard.shape) ==
                                    MatrixLayout::Transposed,
                      .read = [&](int64_t row, int64_t rows, int64_t column,
                                  int64_t columns, void *out) {
                        Shard block = shard;
                        block.narrow(0, row, rows);
                        block.narrow(1, column, columns);
                        readShard(source, block, rhs.dtype, out);
                      }};
  return device.pack(
      matrix, elementCount(std::span(lhs.shape).first(lhs.shape.size() - 1)));
}

} // namespace

bool fitsTensor(const TensorInfo &given, const fb::StoredTensorT &tensor) {
  return given.shape == tensor.shape &&
         (given.dtype == tensor.dtype ||
          (isFloat(given.dtype) && isFloat(tensor.dtype)));
}

std::string describeMisfit(const TensorInfo *given,
                           const fb::StoredTensorT &tensor) {
  return fmt::format(
      "'{}' is {}; expected {}", fmt::join(tensor.names, "' or '"),
      given ? describeType(given->dtype, given->shape) : "missing",
      describeType(tensor.dtype, tensor.shape));
}

uint64_t plannedWeightBytes(const fb::ArtifactT &artifact,
                            const fb::EntryT &stage) {
  uint64_t bytes = 0;
  for (auto [index, call] : weightsUsedBy(stage))
    bytes += shardBytes(artifact, index);
  return bytes;
}

uint64_t plannedMomentBytes(const fb::ArtifactT &artifact,
                            const fb::EntryT &stage) {
  uint64_t bytes = 0;
  for (int weight : weightsUpdatedBy(stage))
    bytes +=
        momentCount(stage.training->optimizer) * shardBytes(artifact, weight);
  return bytes;
}

RankWeights::RankWeights(const fb::ArtifactT &artifact, const fb::EntryT &stage,
                         int rank, const TensorSources &sources, Device &device,
                         RankMemory access)
    : loaded(artifact.weights.size()) {
  std::map<int, const fb::CallT *> used = weightsUsedBy(stage);
  auto packs = [&](int index) {
    return artifact.weights[index]->packable && !access.accelerator();
  };
  uint64_t plainBytes = 0;
  for (auto [index, call] : used)
    if (!packs(index))
      plainBytes += alignWeight(shardBytes(artifact, index), access);
  memory = MemoryBlock(access.accelerator(), plainBytes);
  if (stage.training)
    reserveMoments(artifact, stage, access);

  RankGrid grid(artifact);
  std::byte *next = memory.data();
  for (auto [index, call] : used) {
    const fb::WeightT &weight = *artifact.weights[index];
    const FileTensor &source = sources.at(weight.tensor);
    Shard shard = grid.shardOf(weight, rank);
    if (packs(index)) {
      loaded[index].packed = pack(device, source, shard, *call);
      totalBytes += loaded[index].packed->bytes();
      continue;
    }
    access.load(source, shard, memoryTypeOf(artifact, weight), next);
    loaded[index].plain = next;
    uint64_t bytes = shardBytes(artifact, index);
    next += alignWeight(bytes, access);
    totalBytes += bytes;
  }
}

void RankWeights::reserveMoments(const fb::ArtifactT &artifact,
                                 const fb::EntryT &stage, RankMemory access) {
  uint64_t end = 0;
  for (int weight : weightsUpdatedBy(stage)) {
    for (int i = 0; i < momentCount(stage.training->optimizer); ++i) {
      loaded[weight].momentOffsets.push_back(end);
      end += alignWeight(shardBytes(artifact, weight), access);
    }
  }
  moments = MemoryBlock(access.accelerator(), end);
}

} // namespace hpc
