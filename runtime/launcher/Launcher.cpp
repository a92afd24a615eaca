#include "runtime/launcher/Launcher.h"

#include "runtime/launcher/OtherLaunchers.h"
#include "runtime/support/Console.h"
#include "runtime/support/Error.h"
#include "runtime/support/File.h"
#include "runtime/support/Host.h"
#include "runtime/support/Mapping.h"
#include "runtime/support/Signals.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

using namespace std::chrono_literals;

namespace hpc {
namespace {

/// Time stopped is counted in ticks, so that time for which the whole job was
/// suspended does not count.
constexpr std::chrono::nanoseconds tickTime = 100ms;
/// A peer that waits for a stopped rank can name the collective, so it gets
/// this long to speak first.
constexpr auto stoppedGrace = 2s;
/// A signal this soon after the first is its echo: `timeout`, for one, signals
/// its child and then the whole process group.
constexpr auto echoTime = 200ms;

/// What a rank leaves for the launcher, which reads it after the rank's exit.
struct Outcome {
  bool finished;
  std::array<char, 8191> error;
};

class RankProcess {
public:
  RankProcess(std::string name, pid_t pid, const Outcome &outcome)
      : name(std::move(name)), pid(pid), outcome(outcome) {}
  RankProcess(const RankProcess &) = delete;
  RankProcess &operator=(const RankProcess &) = delete;
  ~RankProcess() {
    kill();
    while (running && waitpid(pid, nullptr, 0) < 0 && errno == EINTR) {
    }
  }

  void kill() const {
    if (running)
      ::kill(pid, SIGKILL);
  }

  /// Throws an Error if the rank has failed.
  void poll() {
    int status = 0;
    while (running &&
           waitpid(pid, &status, WNOHANG | WUNTRACED | WCONTINUED) == pid) {
      stopped = WIFSTOPPED(status);
      stoppedFor = {};
      running = stopped || WIFCONTINUED(status);
      if (!running)
        requireSuccess(status);
    }
  }

  void tick(std::chrono::duration<double> timeout) {
    if (!stopped)
      return;
    stoppedFor += tickTime;
    if (stoppedFor >= timeout + stoppedGrace)
      throw Error("timed out after {} s waiting for {}, which a signal "
                  "has stopped; to pause a rank for longer, raise --timeout",
                  timeout.count(), name);
  }

  [[nodiscard]] bool isRunning() const { return running; }

private:
  void requireSuccess(int status) const {
    if (outcome.error.front() != '\0')
      throw Error("{}", outcome.error.data());
    if (WIFSIGNALED(status)) {
      int signal = WTERMSIG(status);
      throw Error("{} was killed by signal {} ({}){}", name, signal,
                  strsignal(signal),
                  signal == SIGKILL
                      ? "; if nobody sent it, the machine ran out of memory"
                      : "");
    }
    if (!outcome.finished)
      throw Error("{} exited early, with status {}", name, WEXITSTATUS(status));
  }

  std::string name;
  pid_t pid;
  const Outcome &outcome;
  bool running = true;
  bool stopped = false;
  std::chrono::nanoseconds stoppedFor{};
};

/// Never unwinds into the launcher's frames, whose destructors are not ours.
[[noreturn]] void runRank(int rank, const std::string &name, pid_t launcher,
                          Outcome &outcome,
                          const std::function<void(int)> &rankMain) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != launcher)
    _exit(EXIT_FAILURE);
  auto report = [&](const std::string &message) {
    message.copy(outcome.error.data(), outcome.error.size() - 1);
  };
  try {
    rankMain(rank);
    outcome.finished = true;
  } catch (const Error &error) {
    report(error.what());
  } catch (const std::bad_alloc &) {
    report(fmt::format("{} ran out of memory", name));
  } catch (const std::exception &error) {
    report(fmt::format("{} failed: {}", name, error.what()));
  }
  std::fflush(nullptr);
  _exit(outcome.finished ? EXIT_SUCCESS : EXIT_FAILURE);
}

std::vector<int> signalsToWatch() {
  std::vector<int> signals = terminationSignalsToHeed();
  signals.push_back(SIGCHLD);
  return signals;
}

/// Decides which signals end the job at once.
class SignalPolicy {
public:
  explicit SignalPolicy(const StopRequest *request) : request(request) {}

  void handle(int signal) {
    auto now = std::chrono::steady_clock::now();
    if (!request || !StopRequest::isMadeBy(signal) ||
        (firstTime && now - *firstTime > echoTime))
      throw Interrupted{signal};
    if (firstTime)
      return;
    firstTime = now;
    request->make(signal);
    tell("saving and stopping after this step; a second signal stops at once");
  }

private:
  const StopRequest *request;
  std::optional<std::chrono::steady_clock::time_point> firstTime;
};

void supervise(std::deque<RankProcess> &ranks, const sigset_t &signals,
               std::chrono::duration<double> timeout, SignalPolicy policy) {
  timespec tick{0, tickTime.count()};
  while (std::ranges::any_of(ranks, &RankProcess::isRunning)) {
    int signal = sigtimedwait(&signals, nullptr, &tick);
    if (signal > 0 && signal != SIGCHLD)
      policy.handle(signal);
    for (RankProcess &rank : ranks) {
      rank.poll();
      if (signal < 0)
        rank.tick(timeout);
    }
  }
}

} // namespace

void launchRanks(const CpuPlan &cpus, std::chrono::duration<double> timeout,
                 const std::function<void(int rank)> &rankMain,
                 const LaunchOptions &options) {
  // If it is inherited as ignored, exit statuses are thrown away.
  std::signal(SIGCHLD, SIG_DFL);
  BlockedSignals watched(signalsToWatch());
  // Neither a rank nor the watch over them may stall on a full pipe.
  ImpatientConsole console;
  SharedArray<Outcome> outcomes(cpus.rankCount());
  std::deque<RankProcess> ranks;
  pid_t launcher = getpid();
  std::fflush(nullptr);
  try {
    for (int rank = 0; rank < cpus.rankCount(); ++rank) {
      std::string name = options.describeRank(rank);
      pid_t pid = fork();
      if (pid < 0)
        throw Error("cannot start {}: {}; check `ulimit -u`", name,
                    lastSystemError());
      if (pid == 0) {
        if (options.stopRequest)
          options.stopRequest->catchSignals();
        watched.unblockAll();
        pinToCpus(cpus.cpusOf(rank));
        runRank(rank, name, launcher, outcomes[rank], rankMain);
      }
      ranks.emplace_back(name, pid, outcomes[rank]);
    }
    options.afterForking();
    supervise(ranks, watched.set(), timeout, SignalPolicy(options.stopRequest));
  } catch (...) {
    // Large ranks take a while to die, so start them all before reaping any.
    for (const RankProcess &rank : ranks)
      rank.kill();
    throw;
  }
}

void refuseOtherLaunchers() {
  if (auto other = findOtherLauncher(); other && other->tasks > 1)
    throw Error("started by {} as one of {} tasks, which is not supported; "
                "run this program once, and it starts the ranks itself",
                other->name, other->tasks);
}

void dieOf(Interrupted interrupted) {
  std::fflush(nullptr);
  std::signal(interrupted.signal, SIG_DFL);
  std::raise(interrupted.signal);
  _exit(128 + interrupted.signal);
}

} // namespace hpc
