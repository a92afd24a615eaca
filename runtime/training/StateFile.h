#pragma once

#include "runtime/executor/Executor.h"
#include "runtime/io/ByteSink.h"

namespace hpc {

/// The name of a tensor's moment, after torch.optim.AdamW's state.
std::string momentName(const std::string &tensorName, int moment);

/// The plan of a safetensors file that holds some of a training run's state as
/// whole, unpadded tensors. All ranks write it at once, each its own share.
class StateFile {
public:
  /// The model's whole state_dict(). `sources` has all that is not trained.
  static StateFile ofWeights(const fb::ArtifactT &artifact,
                             const fb::EntryT &entry,
                             const TensorSources &sources);
  static StateFile ofGradients(const fb::ArtifactT &artifact,
                               const fb::EntryT &entry);
  /// What a resumed run loads in place of `sources`: each tensor once, and with
  /// every bit that this run holds of it.
  static StateFile ofExactWeights(const ArtifactFile &artifact,
                                  const fb::EntryT &entry,
                                  const TensorSources &sources);
  static StateFile ofMoments(const fb::ArtifactT &artifact,
                             const fb::EntryT &entry);

  [[nodiscard]] uint64_t bytes() const { return fileBytes; }

  /// What is not trained comes from files that may change during the run, so
  /// call one of these before it. The first writes that part of `file` now, and
  /// leaves it out of the shares. The second copies it to `store`, from which
  /// the shares are then read.
  void writeUntrained(const File &file);
  void keepUntrainedIn(const File &store);
  /// For ranks that do not share that file or store: only rank 0's share has
  /// what is not trained.
  void leaveUntrainedToLead() { dealsUntrained = false; }

  /// Claims the disk space and writes the header. One process does this.
  void begin(const File &file) const;
  /// Between them, the ranks write each byte once.
  void writeShare(const ByteSink &sink, const Executor &executor,
                  int rank) const;

private:
  /// Finds a rank's f32 shard of something that is laid out like a weight.
  using Locator =
      std::function<const std::byte *(const Executor &, TrainedWeight)>;

  struct Item {
    int tensor;
    /// Null if it is not trained, and so is copied from `source`.
    Locator locate;
    FileTensor source;
  };

  StateFile(const fb::ArtifactT &artifact, const fb::EntryT &entry)
      : artifact(&artifact), trained(tensorsTrainedBy(artifact, entry)) {}

  void add(const std::string &name, fb::DType dtype, Item item);
  void addValue(const std::string &name, fb::DType dtype, int tensor,
                const TensorSources &sources);
  void layOut();

  const fb::ArtifactT *artifact;
  TrainedTensors trained;
  std::map<std::string, Item> items;
  TensorInfos layout;
  std::string header;
  uint64_t fileBytes = 0;
  bool dealsUntrained = true;
};

} // namespace hpc
