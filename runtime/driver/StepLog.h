#pragma once

#include "runtime/training/Trainer.h"

namespace hpc {

/// The file of --log, with a line of JSON for each step. It grows as the run
/// goes, so that it can be followed.
class StepLog {
public:
  /// Throws an Error if `path` cannot be written, and changes no line of it.
  /// The other ranks wait for the writer for no longer than `timeoutSeconds`.
  StepLog(const std::string &path, int64_t stepsDone, double timeoutSeconds);

  /// Drops the lines of the steps that are about to be trained.
  void begin() const;
  /// Allocates nothing. A failure loses the line, and is only reported: it is
  /// not worth the run.
  void append(const StepResult &result, double milliseconds);
  /// Before a checkpoint, so that a resumed run finds the lines up to it.
  void sync();

  /// Why a line was lost, if any was.
  [[nodiscard]] const std::optional<std::string> &failure() const {
    return firstFailure;
  }

private:
  void reportFailure(const std::string &message);

  File file;
  /// How long the reader of a pipe may hold up training.
  std::chrono::milliseconds patience;
  /// Where the last whole line ends; nothing for a pipe or a device.
  std::optional<uint64_t> end;
  std::optional<std::string> firstFailure;
};

} // namespace hpc
