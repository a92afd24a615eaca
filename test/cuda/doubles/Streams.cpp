// Streams, events and graphs. A graph is the list of what was captured, and a
// launch repeats that on lanes of the graph's own.
#include "test/cuda/doubles/Streams.h"

#include "test/cuda/doubles/Lanes.h"
#include "test/cuda/doubles/Memory.h"

#include <chrono>
#include <map>
#include <memory>
#include <thread>
#include <utility>

namespace hpc::doubles {

/// One launch of a graph.
struct Replay {
  /// By the lane that was captured.
  std::map<size_t, size_t> lanes;
  /// By the number of the command that recorded it.
  std::map<size_t, Clock> events;
};

struct Capture {
  size_t origin = 0;
  std::vector<std::function<void(Replay &)>> commands;
  /// For each lane that takes part, the captured work that comes before it.
  std::map<size_t, Clock> ends;
  bool isOpen = true;
};

static thread_local std::shared_ptr<Capture> threadsCapture;

} // namespace hpc::doubles

using namespace hpc::doubles;

struct CUstream_st {
  size_t lane;
  std::shared_ptr<Capture> capture;
  /// The ends of the last two graphs that were launched on it.
  Clock earlierGraph, lastGraph;

  [[nodiscard]] bool captures() const { return capture && capture->isOpen; }
};

struct CUevent_st {
  bool timed;
  Clock point;
  /// If it was last recorded in a capture: that, and the command.
  std::shared_ptr<Capture> capture;
  size_t command = 0;
  std::optional<std::chrono::steady_clock::time_point> time;
};

struct CUgraph_st {
  std::shared_ptr<Capture> capture;
};

struct CUgraphExec_st {
  std::shared_ptr<Capture> capture;
  std::map<size_t, size_t> lanes;
};

namespace hpc::doubles {
namespace {

void requireStream(CUstream stream) {
  require(stream != nullptr, "the default stream is used");
}

void recordOn(size_t lane, CUevent event) {
  event->capture = nullptr;
  if (event->timed)
    append(lane, {{"an event", {}, {}, [event] {
                     event->time = std::chrono::steady_clock::now();
                     return true;
                   }}});
  event->point = endOfLane(lane);
}

void block(const std::function<bool()> &isDone) {
  while (!isDone())
    std::this_thread::sleep_for(std::chrono::microseconds(100));
}

} // namespace

bool isCapturing(CUstream stream) {
  auto lock = enterDriver();
  requireStream(stream);
  return stream->captures();
}

void requireNoCapture(const std::string &what) {
  if (threadsCapture)
    fail(what + " is not allowed while a graph is captured");
}

void submit(CUstream stream, Operation operation, Note kind) {
  auto lock = enterDriver();
  if (!isCapturing(stream)) {
    note(kind);
    return append(stream->lane, std::move(operation));
  }
  size_t lane = stream->lane;
  stream->capture->ends[lane].advance(lane);
  stream->capture->commands.emplace_back(
      [lane, operation = std::move(operation)](Replay &replay) {
        append(replay.lanes[lane], operation);
      });
}

void enqueue(CUstream stream, Work work) {
  auto lock = enterDriver();
  for (const auto *ranges : {&work.reads, &work.writes})
    for (Range range : *ranges)
      if (range.bytes > 0 && !allocationAround(range))
        fail(work.name + " reaches outside the GPU's allocations");
  submit(stream, {std::move(work)}, Note::Kernel);
}

void synchronizeDevice() {
  block([] {
    auto lock = enterDriver();
    return runUntil(endOfAllLanes());
  });
}

} // namespace hpc::doubles

// The parameters have the names that cuda.h gives them.
// NOLINTBEGIN(readability-identifier-naming)

CUresult cuStreamCreateWithPriority(CUstream *phStream, unsigned flags,
                                    int priority) {
  auto lock = enterDriver();
  *phStream = new CUstream_st{createLane(/*urgent=*/priority < 0)};
  return CUDA_SUCCESS;
}

CUresult cuStreamDestroy(CUstream hStream) {
  require(!isCapturing(hStream), "a stream is destroyed in its capture");
  delete hStream;
  return CUDA_SUCCESS;
}

CUresult cuStreamQuery(CUstream hStream) {
  auto lock = enterDriver();
  require(!isCapturing(hStream), "the host waits for a stream in its capture");
  requireNoCapture("a wait");
  note(Note::Wait);
  return runUntil(endOfLane(hStream->lane)) ? CUDA_SUCCESS
                                            : CUDA_ERROR_NOT_READY;
}

CUresult cuStreamSynchronize(CUstream hStream) {
  block([&] { return cuStreamQuery(hStream) == CUDA_SUCCESS; });
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent *phEvent, unsigned Flags) {
  auto lock = enterDriver();
  *phEvent = new CUevent_st{(Flags & CU_EVENT_DISABLE_TIMING) == 0};
  return CUDA_SUCCESS;
}

/// Work that has yet to run may still stamp it.
CUresult cuEventDestroy(CUevent hEvent) {
  auto lock = enterDriver();
  if (hasPassed(endOfAllLanes()))
    delete hEvent;
  return CUDA_SUCCESS;
}

CUresult cuEventRecordWithFlags(CUevent hEvent, CUstream hStream,
                                unsigned flags) {
  auto lock = enterDriver();
  bool external = flags == CU_EVENT_RECORD_EXTERNAL;
  if (!isCapturing(hStream)) {
    require(!external, "an event is recorded as external outside a capture");
    recordOn(hStream->lane, hEvent);
    return CUDA_SUCCESS;
  }
  Capture &capture = *hStream->capture;
  size_t lane = hStream->lane;
  if (external) {
    capture.ends[lane].advance(lane);
    capture.commands.emplace_back(
        [=](Replay &replay) { recordOn(replay.lanes[lane], hEvent); });
    return CUDA_SUCCESS;
  }
  size_t command = capture.commands.size();
  *hEvent = {hEvent->timed, capture.ends[lane], hStream->capture, command};
  capture.commands.emplace_back([=](Replay &replay) {
    replay.events[command] = endOfLane(replay.lanes[lane]);
  });
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent hEvent, CUstream hStream) {
  return cuEventRecordWithFlags(hEvent, hStream, CU_EVENT_RECORD_DEFAULT);
}

CUresult cuStreamWaitEvent(CUstream hStream, CUevent hEvent, unsigned Flags) {
  auto lock = enterDriver();
  require(!isCapturing(hStream) || hStream->capture == hEvent->capture,
          "a capture waits for an event from outside it");
  size_t lane = hStream->lane;
  if (!hEvent->capture) {
    endOfLane(lane).merge(hEvent->point);
    return CUDA_SUCCESS;
  }
  require(hEvent->capture->isOpen, "an event of an ended capture is awaited");
  hStream->capture = hEvent->capture;
  hStream->capture->ends[lane].merge(hEvent->point);
  hStream->capture->commands.emplace_back(
      [lane, command = hEvent->command](Replay &replay) {
        endOfLane(replay.lanes[lane]).merge(replay.events.at(command));
      });
  return CUDA_SUCCESS;
}

CUresult cuEventElapsedTime(float *pMilliseconds, CUevent hStart,
                            CUevent hEnd) {
  auto lock = enterDriver();
  for (CUevent event : {hStart, hEnd})
    require(event->time && !event->capture && hasPassed(event->point),
            "an event has no time, or none yet");
  *pMilliseconds =
      std::chrono::duration<float, std::milli>(*hEnd->time - *hStart->time)
          .count();
  return CUDA_SUCCESS;
}

CUresult cuStreamBeginCapture(CUstream hStream, CUstreamCaptureMode mode) {
  auto lock = enterDriver();
  require(!isCapturing(hStream), "a stream is captured twice");
  requireNoCapture("another capture");
  threadsCapture = hStream->capture = std::make_shared<Capture>();
  threadsCapture->origin = hStream->lane;
  return CUDA_SUCCESS;
}

CUresult cuStreamEndCapture(CUstream hStream, CUgraph *phGraph) {
  auto lock = enterDriver();
  std::shared_ptr<Capture> capture = std::move(threadsCapture);
  require(capture && capture->origin == hStream->lane,
          "a capture ends on another stream or thread than it began on");
  const Clock &end = capture->ends[hStream->lane];
  for (const auto &[lane, clock] : capture->ends)
    require(end.at(lane) == clock.at(lane),
            "a capture ends before all its streams have joined");
  capture->isOpen = false;
  *phGraph = new CUgraph_st{capture};
  return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *phGraphExec, CUgraph hGraph,
                                     unsigned long long flags) {
  auto lock = enterDriver();
  *phGraphExec = new CUgraphExec_st{hGraph->capture};
  for (const auto &[lane, clock] : hGraph->capture->ends)
    if (lane != hGraph->capture->origin)
      (*phGraphExec)->lanes[lane] = createLane(isUrgent(lane));
  return CUDA_SUCCESS;
}

CUresult cuGraphLaunch(CUgraphExec hGraphExec, CUstream hStream) {
  auto lock = enterDriver();
  require(!isCapturing(hStream), "a graph is launched in a capture");
  require(runUntil(hStream->earlierGraph),
          "a launch would block: two graphs are waiting for another rank");
  note(Note::GraphLaunch);
  Replay replay{hGraphExec->lanes};
  replay.lanes[hGraphExec->capture->origin] = hStream->lane;
  for (const auto &command : hGraphExec->capture->commands)
    command(replay);
  hStream->earlierGraph =
      std::exchange(hStream->lastGraph, endOfLane(hStream->lane));
  return CUDA_SUCCESS;
}

/// Streams and events may outlive it, so the commands go with the executable.
CUresult cuGraphExecDestroy(CUgraphExec hGraphExec) {
  auto lock = enterDriver();
  hGraphExec->capture->commands.clear();
  delete hGraphExec;
  return CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph hGraph) {
  delete hGraph;
  return CUDA_SUCCESS;
}

// NOLINTEND(readability-identifier-naming)
