// mpirun, srun and torchrun, which start one hpc-run for each rank.
#pragma once

#include "runtime/transport/Peers.h"

#include <optional>

namespace hpc {

struct OtherLauncher {
  [[nodiscard]] bool usesMpi() const { return name != "torchrun"; }

  std::string name;
  int tasks;
};

/// The one that started this very process, going by the environment.
std::optional<OtherLauncher> findOtherLauncher();

/// Joins the launcher's other tasks, runs `work`, reports what it throws, and
/// exits. A TeamError or Interrupted must come from all ranks; after any other
/// exception, this rank ends the job.
[[noreturn]] void liveAsPeer(const OtherLauncher &launcher,
                             double timeoutSeconds,
                             const std::function<void(const Peers &)> &work);

} // namespace hpc
