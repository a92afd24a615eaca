#include "runtime/checkpoint/CheckpointFolder.h"

#include "runtime/support/Console.h"
#include "runtime/support/Text.h"

#include <algorithm>
#include <charconv>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

namespace fs = std::filesystem;
using namespace std::chrono_literals;

namespace hpc {
namespace {

constexpr std::string_view stepPrefix = "step-";
constexpr const char *trashName = ".removing";

/// Puts the folder's list of names on the disk.
void syncFolder(const fs::path &folder) {
  File::openForWriting(folder, O_RDONLY | O_DIRECTORY).sync();
}

void moveFolder(const fs::path &from, const fs::path &to) {
  if (rename(from.c_str(), to.c_str()) != 0)
    failToWrite(to);
}

} // namespace

CheckpointFolder::CheckpointFolder(fs::path path, int64_t keep,
                                   const Peers &peers)
    : root(std::move(path)), keep(keep), peers(&peers) {
  peers.delegate([&] { claim(); });
}

void CheckpointFolder::claim() {
  std::error_code error;
  fs::create_directories(root, error);
  if (!error && access(root.c_str(), R_OK | W_OK | X_OK) != 0)
    error = {errno, std::generic_category()};
  if (error)
    throw Error("cannot write checkpoints to the folder '{}': {}; give "
                "--checkpoint a folder that you may write to",
                root.string(), error.message());
  acquireLock();
  removeLeftovers();
}

void CheckpointFolder::acquireLock() {
  // The ranks of a job that was just killed take a moment to let go.
  auto deadline = std::chrono::steady_clock::now() + 2s;
  lock = File::openForWriting(root / ".lock", O_RDWR | O_CREAT);
  while (flock(lock.descriptor(), LOCK_EX | LOCK_NB) != 0) {
    if (errno != EWOULDBLOCK)
      return tell("warning: cannot lock '{}': {}; see to it that no other job "
                  "uses that folder",
                  root.string(), lastSystemError());
    if (std::chrono::steady_clock::now() > deadline)
      throw Error("another job is using the checkpoint folder '{}'; wait for "
                  "it to end, or give --checkpoint another folder",
                  root.string());
    std::this_thread::sleep_for(20ms);
  }
}

fs::path CheckpointFolder::pathOf(int64_t step) const {
  return root / fmt::format("{}{:08}", stepPrefix, step);
}

fs::path CheckpointFolder::draftPath() const { return root / ".saving"; }

std::vector<int64_t> CheckpointFolder::listSteps() const {
  std::vector<int64_t> steps;
  for (const fs::directory_entry &entry : fs::directory_iterator(root)) {
    std::string name = entry.path().filename();
    int64_t step = 0;
    if (name.starts_with(stepPrefix))
      std::from_chars(name.data() + stepPrefix.size(),
                      name.data() + name.size(), step);
    if (step > 0 && name == pathOf(step).filename())
      steps.push_back(step);
  }
  std::ranges::sort(steps, std::greater());
  return steps;
}

std::unique_ptr<SavedRun>
CheckpointFolder::openNewest(const ArtifactFile &artifact,
                             const fb::EntryT &entry) {
  std::unique_ptr<SavedRun> saved;
  users().delegate([&] { saved = chooseNewest(artifact, entry); });
  struct Choice {
    int64_t step;
    uint64_t checksum;
  };
  Choice chosen =
      users()
          .allGather(saved ? Choice{saved->position().steps, saved->checksum()}
                           : Choice{})
          .front();
  users().together([&] {
    if (users().isLead() || chosen.step == 0)
      return;
    try {
      saved = std::make_unique<SavedRun>(pathOf(chosen.step), artifact, entry,
                                         chosen.checksum);
    } catch (const Error &error) {
      throw Error("{}; give --checkpoint a folder that all hosts share",
                  error.what());
    }
  });
  return saved;
}

std::unique_ptr<SavedRun>
CheckpointFolder::chooseNewest(const ArtifactFile &artifact,
                               const fb::EntryT &entry) {
  if (fs::exists(root / manifestFileName))
    throw Error("'{}' is one checkpoint; give --checkpoint the folder that "
                "holds it, or start a new run from it with --weights",
                root.string());
  for (int64_t step : listSteps()) {
    try {
      auto saved = std::make_unique<SavedRun>(pathOf(step), artifact, entry);
      if (saved->position().steps != step)
        throw Error("'{}' was renamed: it holds step {}", pathOf(step).string(),
                    saved->position().steps);
      newest = saved->position();
      return saved;
    } catch (const UnfitCheckpoint &) {
      throw;
    } catch (const AccessError &error) {
      throw Error("{}; make the checkpoint of step {} readable, or move it "
                  "away to resume from an earlier one",
                  error.what(), step);
    } catch (const Error &error) {
      tell("warning: passing over the checkpoint of step {}: {}", step,
           error.what());
      damaged.insert(step);
    }
  }
  if (!damaged.empty())
    throw Error("'{}' holds no whole checkpoint; restore one, or give "
                "--checkpoint another folder to start again",
                root.string());
  return nullptr;
}

void CheckpointFolder::requireRoomFor(uint64_t bytes) const {
  std::error_code error;
  fs::space_info space = fs::space(root, error);
  // Some network file systems report no size at all.
  if (!error && space.capacity > 0 && space.available < bytes)
    throw Error("a checkpoint takes {}, and the disk of '{}' has {} free; free "
                "some space, or give --checkpoint another folder",
                describeBytes(bytes), root.string(),
                describeBytes(space.available));
}

void CheckpointFolder::createDraft() const {
  removeLeftovers();
  if (mkdir(draftPath().c_str(), ACCESSPERMS) != 0)
    failToWrite(draftPath());
}

void CheckpointFolder::publishDraft(TrainingPosition position) {
  int64_t step = position.steps;
  syncFolder(draftPath());
  // One of this step is damaged, or from a save that failed at its very end.
  if (fs::exists(pathOf(step)))
    remove(step);
  moveFolder(draftPath(), pathOf(step));
  damaged.erase(step);
  syncFolder(root);
  try {
    prune(std::exchange(newest, position));
  } catch (const std::runtime_error &error) {
    tell("warning: cannot remove an old checkpoint: {}", error.what());
  }
}

void CheckpointFolder::prune(std::optional<TrainingPosition> previous) {
  // After skipped steps alone, the two have the same weights and moments.
  // Keeping both would let a run that has diverged push out its last good
  // checkpoints.
  if (previous && previous->updates == newest->updates &&
      fs::exists(pathOf(previous->steps)))
    remove(previous->steps);
  int64_t kept = 0;
  for (int64_t step : listSteps())
    if (step <= newest->steps && (damaged.contains(step) || ++kept > keep))
      remove(step);
}

void CheckpointFolder::remove(int64_t step) const {
  std::error_code ignored;
  // On NFS, files that are open stay behind, so each gets a place of its own.
  fs::create_directory(root / trashName, ignored);
  moveFolder(pathOf(step), root / trashName / pathOf(step).filename());
  fs::remove_all(root / trashName, ignored);
}

void CheckpointFolder::removeLeftovers() const {
  std::error_code ignored;
  fs::remove_all(draftPath(), ignored);
  fs::remove_all(root / trashName, ignored);
}

} // namespace hpc
