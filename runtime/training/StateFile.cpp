#include "runtime/training/StateFile.h"

#include "runtime/support/Shape.h"

#include <algorithm>

namespace hpc {
namespace {

fb::DType savedTypeOf(const fb::StoredTensorT &tensor,
                      const fb::EntryT &entry) {
  return entry.training->saves_f32 ? fb::DType::F32 : tensor.dtype;
}

/// Deals out pieces of a file, each to the least loaded of the ranks that could
/// write it. Ranks that hold the same shards see the same loads, and so agree.
class WriteDealer {
public:
  explicit WriteDealer(int rank) : rank(rank) {}

  bool takes(const std::vector<int> &replicas, int64_t elements) {
    std::vector<int64_t> &loads = loadsByGroup[replicas];
    loads.resize(replicas.size());
    auto least = std::ranges::min_element(loads);
    *least += elements;
    return replicas[least - loads.begin()] == rank;
  }

private:
  int rank;
  std::map<std::vector<int>, std::vector<int64_t>> loadsByGroup;
};

} // namespace

std::string momentName(const std::string &tensorName, int moment) {
  return tensorName + (moment == 0 ? ".exp_avg" : ".exp_avg_sq");
}

StateFile StateFile::ofWeights(const fb::ArtifactT &artifact,
                               const fb::EntryT &entry,
                               const TensorSources &sources) {
  StateFile file(artifact, entry);
  for (int index = 0; index < std::ssize(artifact.tensors); ++index) {
    const fb::StoredTensorT &tensor = *artifact.tensors[index];
    if (!isModelState(tensor))
      continue;
    fb::DType dtype = file.trained.contains(index) ? savedTypeOf(tensor, entry)
                                                   : tensor.dtype;
    for (const std::string &name : tensor.names)
      file.addValue(name, dtype, index, sources);
  }
  file.layOut();
  return file;
}

StateFile StateFile::ofGradients(const fb::ArtifactT &artifact,
                                 const fb::EntryT &entry) {
  StateFile file(artifact, entry);
  for (const auto &[index, windows] : file.trained) {
    const fb::StoredTensorT &tensor = *artifact.tensors[index];
    file.add(tensor.names.front(), savedTypeOf(tensor, entry),
             {index, [](const Executor &executor, TrainedWeight window) {
                return executor.dataOf(*window.gradient);
              }});
  }
  file.layOut();
  return file;
}

StateFile StateFile::ofExactWeights(const ArtifactFile &artifact,
                                    const fb::EntryT &entry,
                                    const TensorSources &sources) {
  StateFile file(artifact.table(), entry);
  for (const auto &[index, source] : sources) {
    const fb::StoredTensorT &tensor = *artifact.table().tensors[index];
    bool isReplaced =
        tensor.blob < 0 || source.file != artifact.valuesOf(tensor).file;
    if (isModelState(tensor) || isReplaced)
      file.addValue(tensor.names.front(),
                    file.trained.contains(index) ? fb::DType::F32
                                                 : source.info.dtype,
                    index, sources);
  }
  file.layOut();
  return file;
}

StateFile StateFile::ofMoments(const fb::ArtifactT &artifact,
                               const fb::EntryT &entry) {
  StateFile file(artifact, entry);
  for (const auto &[index, windows] : file.trained)
    for (int i = 0; i < momentCount(entry.training->optimizer); ++i)
      file.add(momentName(artifact.tensors[index]->names.front(), i),
               fb::DType::F32,
               {index, [i](const Executor &executor, TrainedWeight window) {
                  return executor.weights().moment(window.weight, i);
                }});
  file.layOut();
  return file;
}

void StateFile::add(const std::string &name, fb::DType dtype, Item item) {
  layout[name] = {dtype, artifact->tensors[item.tensor]->shape};
  items[name] = std::move(item);
}

void StateFile::addValue(const std::string &name, fb::DType dtype, int tensor,
                         const TensorSources &sources) {
  if (!trained.contains(tensor))
    return add(name, dtype, {tensor, nullptr, sources.at(tensor)});
  add(name, dtype, {tensor, [](const Executor &executor, TrainedWeight window) {
                      return executor.weights().plain(window.weight);
                    }});
}

void StateFile::layOut() {
  header = layOutSafetensors(layout);
  fileBytes = header.size();
  for (const auto &[name, info] : layout)
    fileBytes += byteCount(info.dtype, info.shape);
}

void StateFile::writeUntrained(const File &file) {
  for (const auto &[name, item] : items)
    if (!item.locate)
      copyTensor(item.source, {&file, layout.at(name)});
  std::erase_if(items, [](const auto &named) { return !named.second.locate; });
}

void StateFile::keepUntrainedIn(const File &store) {
  for (auto &[name, item] : items) {
    if (item.locate)
      continue;
    FileTensor copy{&store, item.source.info};
    copy.info.offset = store.size();
    copyTensor(item.source, copy);
    item.source = std::move(copy);
  }
}

void StateFile::begin(const File &file) const {
  file.reserve(fileBytes);
  file.write(0, header);
}

void StateFile::writeShare(const ByteSink &sink, const Executor &executor,
                           int rank) const {
  RankGrid grid(*artifact);
  WriteDealer dealer(rank);
  for (const auto &[name, item] : items) {
    const TensorInfo &target = layout.at(name);
    if (!item.locate) {
      if (dealsUntrained
              ? dealer.takes(grid.allRanks(), elementCount(target.shape))
              : rank == 0)
        copyTensor(item.source, sink, target);
      continue;
    }
    for (TrainedWeight window : trained.at(item.tensor)) {
      if (window.isCopy() || window.stage != grid.stageOf(rank))
        continue;
      const fb::WeightT &weight = *artifact->weights[window.weight];
      Shard shard = grid.shardOf(weight, rank);
      if (dealer.takes(grid.replicas(weight.sharding, rank),
                       elementCount(shard.shape)))
        executor.memory().read(
            shard, fb::DType::F32, item.locate(executor, window),
            [&](const Shard &piece, const std::byte *values) {
              writeShard(sink, target, piece, fb::DType::F32, values);
            });
    }
  }
}

} // namespace hpc
