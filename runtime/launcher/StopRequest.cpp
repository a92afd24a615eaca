#include "runtime/launcher/StopRequest.h"

#include "runtime/support/Signals.h"

#include <algorithm>

namespace hpc {
namespace {

std::atomic<std::atomic<int> *> caughtSignal = nullptr;

} // namespace

bool StopRequest::isMadeBy(int signal) {
  return std::ranges::find(signals, signal) != signals.end();
}

void StopRequest::catchSignals() const {
  static std::shared_ptr<const Word> handlersShare;
  caughtSignal = &(*received)[0];
  handlersShare = received;
  struct sigaction action{};
  action.sa_handler = [](int signal) { *caughtSignal.load() = signal; };
  action.sa_flags = SA_RESTART;
  for (int signal : terminationSignalsToHeed())
    if (isMadeBy(signal))
      sigaction(signal, &action, nullptr);
}

} // namespace hpc
