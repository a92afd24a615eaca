#pragma once

#include <atomic>
#include <exception>
#include <utility>

namespace hpc::cpu {

/// Carries an exception out of a thread team's loop, whose tasks must not
/// throw.
class FirstFailure {
public:
  /// Does nothing once a task has failed.
  template <typename Task>
  void attempt(const Task &task) noexcept {
    try {
      if (!failed)
        task();
    } catch (...) {
      if (!failed.exchange(true))
        error = std::current_exception();
    }
  }

  /// For after the loop.
  void rethrow() const {
    if (failed)
      std::rethrow_exception(error);
  }

private:
  std::atomic<bool> failed = false;
  std::exception_ptr error;
};

} // namespace hpc::cpu
