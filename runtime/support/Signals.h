#pragma once

#include <array>
#include <csignal>
#include <span>
#include <vector>

namespace hpc {

inline constexpr std::array terminationSignals = {SIGINT, SIGTERM, SIGHUP,
                                                  SIGQUIT};

/// Under nohup, a hang-up is not meant for us.
inline std::vector<int> terminationSignalsToHeed() {
  std::vector<int> signals(terminationSignals.begin(),
                           terminationSignals.end());
  struct sigaction hangUp{};
  if (sigaction(SIGHUP, nullptr, &hangUp) == 0 && hangUp.sa_handler == SIG_IGN)
    std::erase(signals, SIGHUP);
  return signals;
}

/// Holds back signals to this thread for as long as it lives.
class BlockedSignals {
public:
  explicit BlockedSignals(std::span<const int> signals) {
    sigemptyset(&blocked);
    for (int signal : signals)
      sigaddset(&blocked, signal);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
  }
  BlockedSignals(const BlockedSignals &) = delete;
  BlockedSignals &operator=(const BlockedSignals &) = delete;
  ~BlockedSignals() { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }

  /// Also those that were blocked before.
  void unblockAll() const { pthread_sigmask(SIG_UNBLOCK, &blocked, nullptr); }
  [[nodiscard]] const sigset_t &set() const { return blocked; }

private:
  sigset_t blocked{};
  sigset_t previous{};
};

} // namespace hpc
