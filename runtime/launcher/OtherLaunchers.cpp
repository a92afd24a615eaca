#include "runtime/launcher/OtherLaunchers.h"

#include "runtime/launcher/Launcher.h"
#include "runtime/support/Console.h"
#include "runtime/support/Host.h"
#include "runtime/support/Plugin.h"
#include "runtime/support/Text.h"
#include "runtime/transport/StoreRendezvous.h"

#include <charconv>
#include <climits>
#include <cstdlib>
#include <sys/prctl.h>
#include <unistd.h>

namespace hpc {
namespace {

constexpr Plugin mpiPlugin{"libhpc_mpi.so", "MPI",
                           "build hpc where MPI is installed",
                           /*sharesSymbols=*/true};
constexpr Plugin storePlugin{"libhpc_store.so", "LibTorch",
                             "build hpc where LibTorch is installed"};

std::string_view launcherVariable(std::string_view launcher, const char *name) {
  const char *value = std::getenv(name);
  if (!value || *value == '\0')
    throw Error("this looks like a task of {}, but {} is not set; pass the "
                "launcher's whole environment on to hpc-run",
                launcher, name);
  return value;
}

int launcherNumber(std::string_view launcher, const char *name, int least,
                   int most) {
  std::string_view text = launcherVariable(launcher, name);
  int value = 0;
  auto [end, error] = std::from_chars(text.begin(), text.end(), value);
  if (error != std::errc() || end != text.end() || value < least ||
      value > most)
    throw Error("{} is '{}', and {} sets it to a number from {} to {}; leave "
                "it as the launcher set it",
                name, text, launcher, least, most);
  return value;
}

std::unique_ptr<Rendezvous> joinTorchrun(const OtherLauncher &launcher,
                                         double timeoutSeconds) {
  // A torchrun that is killed would leave its ranks to train on, with no store
  // to save through.
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  auto number = [&](const char *name, int least, int most) {
    return launcherNumber(launcher.name, name, least, most);
  };
  RankPlace place{.rank = number("RANK", 0, launcher.tasks - 1),
                  .size = launcher.tasks,
                  .localSize = number("LOCAL_WORLD_SIZE", 1, launcher.tasks)};
  place.localRank = number("LOCAL_RANK", 0, place.localSize - 1);
  const char *agentServes = std::getenv("TORCHELASTIC_USE_AGENT_STORE");
  StoreAddress address{
      .host = std::string(launcherVariable(launcher.name, "MASTER_ADDR")),
      .port = static_cast<uint16_t>(number("MASTER_PORT", 1, UINT16_MAX)),
      .serves = place.rank == 0 &&
                !(agentServes && std::string_view(agentServes) == "True"),
      .timeoutSeconds = timeoutSeconds};
  auto &open = loadPluginFunction<decltype(hpcOpenStore)>(
      storePlugin, "hpcOpenStore", "a rank of torchrun");
  try {
    return joinThroughStore(std::unique_ptr<KeyValueStore>(open(address)),
                            place, timeoutSeconds);
  } catch (const StoreLost &error) {
    throw Error("{}; check that the host of rank 0 is up, and that this one "
                "can reach that port",
                error.what());
  }
}

std::unique_ptr<Rendezvous> joinMpi(const OtherLauncher &launcher,
                                    double timeoutSeconds) {
  auto &join = loadPluginFunction<decltype(hpcJoinMpi)>(
      mpiPlugin, "hpcJoinMpi", "a rank of " + launcher.name);
  std::unique_ptr<Rendezvous> rendezvous(join(timeoutSeconds));
  // Otherwise each task would run a job of its own, and write the same files.
  if (int size = rendezvous->place().size; size != launcher.tasks)
    throw Error("{} started {}, but MPI finds {}; use `srun --mpi=pmix`, or "
                "the mpirun of the MPI that hpc was built with",
                launcher.name, countOf(launcher.tasks, "task"), size);
  return rendezvous;
}

void reportPeerError(std::string_view message) {
  std::fflush(stdout);
  printLine(fmt::format("hpc-run: error: {}", message));
}

/// Returns the exit status, if all ranks end together.
int workAndLeave(const Peers &peers,
                 const std::function<void(const Peers &)> &work) {
  constexpr int usageStatus = 2;
  int status = EXIT_SUCCESS;
  try {
    work(peers);
  } catch (const TeamError &error) {
    if (peers.reportsTeamErrors())
      reportPeerError(error.what());
    status = dynamic_cast<const TeamUsageError *>(&error) ? usageStatus
                                                          : EXIT_FAILURE;
  } catch (const Interrupted &interrupted) {
    peers.rendezvous().leave();
    dieOf(interrupted);
  }
  std::fflush(nullptr);
  peers.rendezvous().leave();
  return status;
}

} // namespace

std::optional<OtherLauncher> findOtherLauncher() {
  struct Signs {
    const char *name;
    /// Set by the launcher alone, and not by a job script around it.
    const char *marker;
    const char *taskCount;
  };
  // One may start another, whose tasks inherit its variables: inner ones first.
  static constexpr auto launchers = std::to_array<Signs>({
      {"torchrun", "TORCHELASTIC_RUN_ID", "WORLD_SIZE"},
      {"mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"},
      // MPICH's and Intel's, which start their helpers with srun.
      {"mpirun", "MPI_LOCALNRANKS", "PMI_SIZE"},
      {"srun", "SLURM_STEP_NUM_TASKS", "SLURM_STEP_NUM_TASKS"},
      {"mpirun", "PMI_RANK", "PMI_SIZE"},
  });
  for (const Signs &signs : launchers)
    if (std::getenv(signs.marker) && std::getenv(signs.taskCount))
      return OtherLauncher{
          signs.name, launcherNumber(signs.name, signs.taskCount, 1, INT_MAX)};
  return std::nullopt;
}

void liveAsPeer(const OtherLauncher &launcher, double timeoutSeconds,
                const std::function<void(const Peers &)> &work) {
  // A closed socket, or a launcher that has gone, is then an ordinary error.
  std::signal(SIGPIPE, SIG_IGN);
  Peers peers;
  int status = EXIT_FAILURE;
  try {
    peers = {launcher.usesMpi() ? joinMpi(launcher, timeoutSeconds)
                                : joinTorchrun(launcher, timeoutSeconds),
             launcher.name, timeoutSeconds};
    if (!peers.isLead())
      muteNotes();
    status = workAndLeave(peers, work);
  } catch (const std::exception &error) {
    std::string reason = error.what();
    if (peers.exist())
      reason = fmt::format("rank {} on {}: {}", peers.place().rank, hostName(),
                           reason);
    reportPeerError(reason);
    if (peers.exist())
      peers.rendezvous().abort(reason);
  }
  // The threads of MPI and LibTorch may be stuck, and would hold up exit().
  std::fflush(nullptr);
  _exit(status);
}

} // namespace hpc
