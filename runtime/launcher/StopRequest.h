#pragma once

#include "runtime/support/Mapping.h"

#include <array>
#include <atomic>
#include <csignal>

namespace hpc {

/// Turns a signal to any process of the job into a request, which the ranks
/// heed when they are ready. Create it before forking them.
class StopRequest {
public:
  /// SIGQUIT is not among them, so that it still ends a job at once.
  static constexpr std::array signals = {SIGINT, SIGTERM, SIGHUP};
  static bool isMadeBy(int signal);

  void make(int signal) const { (*received)[0] = signal; }
  /// The signal that asked the job to stop; zero if none has.
  [[nodiscard]] int signal() const { return (*received)[0]; }

  /// From now on, such signals to this process make the request. A terminal,
  /// like a cluster's scheduler, signals the ranks as well as their launcher.
  void catchSignals() const;

private:
  using Word = SharedArray<std::atomic<int>>;

  /// The signal handler has a share of it, and so can outlast this.
  std::shared_ptr<const Word> received = std::make_shared<Word>(1);
};

} // namespace hpc
