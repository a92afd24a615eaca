#include "runtime/checkpoint/CheckpointWriter.h"

#include "runtime/artifact/Describe.h"
#include "runtime/support/AtomicFile.h"
#include "runtime/transport/FillFile.h"

#include <fcntl.h>

namespace hpc {

CheckpointWriter::CheckpointWriter(CheckpointFolder &folder,
                                   const ArtifactFile &artifact,
                                   const fb::EntryT &entry,
                                   const TensorSources &sources,
                                   RunSettings settings)
    : folder(folder),
      files{
          {modelFileName, StateFile::ofExactWeights(artifact, entry, sources)},
          {optimizerFileName, StateFile::ofMoments(artifact.table(), entry)}},
      blank{.optimizer = std::string(nameOf(entry.training->optimizer)),
            .settings = std::move(settings)} {
  if (folder.users().exist())
    files.at(modelFileName).leaveUntrainedToLead();
  if (!folder.users().isLead())
    return;
  untrained = createScratchFile(folder.path(), folder.path());
  files.at(modelFileName).keepUntrainedIn(untrained);
  uint64_t bytes = 0;
  for (const auto &[name, contents] : files)
    bytes += contents.bytes();
  folder.requireRoomFor(bytes);
}

void CheckpointWriter::save(Team &team, const Executor &executor,
                            TrainingPosition position) const {
  try {
    writeDraft(team, executor);
    Manifest manifest = blank;
    manifest.position = position;
    for (const auto &[name, contents] : files)
      manifest.files[name] = digestDraft(team, name);
    team.delegate([&] {
      File file = openDraft(manifestFileName, O_WRONLY | O_CREAT | O_EXCL);
      file.write(0, manifest.toJson());
      file.sync();
      folder.publishDraft(position);
    });
  } catch (const TeamError &) {
    team.delegate([&] { folder.removeLeftovers(); });
    throw;
  }
}

File CheckpointWriter::openDraft(const std::string &name, int flags) const {
  return File::openForWriting(folder.draftPath() / name, flags);
}

void CheckpointWriter::writeDraft(Team &team, const Executor &executor) const {
  team.delegate([&] {
    folder.createDraft();
    for (const auto &[name, contents] : files)
      contents.begin(openDraft(name, O_WRONLY | O_CREAT | O_EXCL));
  });
  for (const auto &file : files)
    fillFile(team, {.open = [&] { return openDraft(file.first, O_WRONLY); },
                    .produce =
                        [&](const ByteSink &sink) {
                          file.second.writeShare(sink, executor, team.rank());
                        }});
}

/// Shards interleave in the file, so the ranks read it back in blocks.
FileDigest CheckpointWriter::digestDraft(Team &team,
                                         const std::string &name) const {
  uint64_t bytes = files.at(name).bytes();
  std::vector<uint64_t> own(FileDigest::blockCount(bytes));
  // Another host's cache may still take the draft's path for an earlier draft.
  int readers = team.peers().exist() ? 1 : team.size();
  team.together([&] {
    if (team.rank() >= readers)
      return;
    File file = openDraft(name, O_RDONLY);
    for (size_t block = team.rank(); block < own.size(); block += readers)
      own[block] = FileDigest::checksumOfBlock(file, block);
  });
  FileDigest digest{.bytes = bytes};
  for (uint64_t checksum : own)
    digest.checksums.push_back(team.sum(checksum));
  return digest;
}

} // namespace hpc
