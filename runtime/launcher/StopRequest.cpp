#include "runtime/launcher/StopRequest.h"

#include "runtime/support/Signals.h"

#include <algorithm>

namespace hpc {
namespace {

std::atomic<const StopRequest *> listeningRequest = nullptr;

} // namespace

StopRequest::~StopRequest() {
  if (listeningRequest == this)
    listeningRequest = nullptr;
}

bool StopRequest::isMadeBy(int signal) {
  return std::ranges::find(signals, signal) != signals.end();
}

void StopRequest::catchSignals() const {
  listeningRequest = this;
  struct sigaction action{};
  action.sa_handler = [](int signal) {
    if (const StopRequest *request = listeningRequest)
      request->make(signal);
  };
  action.sa_flags = SA_RESTART;
  for (int signal : terminationSignalsToHeed())
    if (isMadeBy(signal))
      sigaction(signal, &action, nullptr);
}

} // namespace hpc
