#pragma once

#include "runtime/launcher/CpuPlan.h"
#include "runtime/launcher/StopRequest.h"

#include <chrono>
#include <functional>
#include <string>

namespace hpc {

/// Thrown when a signal asked this process to end. The ranks are gone by then.
struct Interrupted {
  int signal;
};

/// Ends this process by the signal itself, so that a calling script stops too.
[[noreturn]] void dieOf(Interrupted interrupted);

struct LaunchOptions {
  const StopRequest *stopRequest = nullptr;
  /// Runs in the launcher once all ranks are forked.
  std::function<void()> afterForking = [] {};
  /// Names a rank in errors.
  std::function<std::string(int rank)> describeRank = [](int rank) {
    return "rank " + std::to_string(rank);
  };
};

/// Forks a process for each rank, runs `rankMain` in it, and waits for all.
///
/// If a rank throws, dies, exits by itself or stays stopped for `timeout`, all
/// are killed and one Error says why. No rank outlives this process, even if
/// that is killed. The caller must not have started any thread.
///
/// A signal kills them all, unless there is a `stopRequest`: then the first one
/// makes that request, and it is for the ranks to return.
void launchRanks(const CpuPlan &cpus, std::chrono::duration<double> timeout,
                 const std::function<void(int rank)> &rankMain,
                 const LaunchOptions &options = {});

/// For a program that can only fork its ranks. Throws an Error if this process
/// is one of several that mpirun, srun or torchrun started: each would run the
/// whole job.
void refuseOtherLaunchers();

} // namespace hpc
