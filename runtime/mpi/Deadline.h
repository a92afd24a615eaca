#pragma once

#include "runtime/support/Console.h"
#include "runtime/support/Signals.h"

#include <cstdlib>
#include <future>
#include <string>
#include <thread>

namespace hpc::mpi {

/// For the calls of MPI that block and cannot be cancelled: if it is still
/// alive after `limit`, it prints any `message` and ends the process.
class Deadline {
public:
  Deadline(std::chrono::duration<double> limit, std::string message) {
    BlockedSignals leftToOtherThreads(terminationSignals);
    thread = std::thread([limit, message = std::move(message),
                          ended = met.get_future()] {
      // Longer ones would overflow the clock.
      constexpr std::chrono::duration<double> year = std::chrono::years(1);
      if (ended.wait_for(std::min(limit, year)) == std::future_status::ready)
        return;
      if (!message.empty())
        tell("error: {}", message);
      std::_Exit(EXIT_FAILURE);
    });
  }
  Deadline(const Deadline &) = delete;
  Deadline &operator=(const Deadline &) = delete;
  ~Deadline() {
    met.set_value();
    thread.join();
  }

private:
  std::promise<void> met;
  std::thread thread;
};

} // namespace hpc::mpi
