#pragma once

#include <array>
#include <csignal>
#include <span>

namespace hpc {

inline constexpr std::array terminationSignals = {SIGINT, SIGTERM, SIGHUP,
                                                  SIGQUIT};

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
  ~BlockedSignals() { release(); }

  void release() const { pthread_sigmask(SIG_SETMASK, &previous, nullptr); }
  [[nodiscard]] const sigset_t &set() const { return blocked; }

private:
  sigset_t blocked{};
  sigset_t previous{};
};

} // namespace hpc
