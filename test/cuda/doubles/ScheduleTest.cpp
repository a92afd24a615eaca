// The two streams, their events and their graphs; and that the driver's double
// would notice if those were wrong.
#include "runtime/cuda/Hazards.h"
#include "runtime/executor/RankMemory.h"
#include "runtime/support/Shape.h"
#include "test/cuda/doubles/OpenGpu.h"
#include "test/cuda/doubles/Work.h"

#include <gtest/gtest.h>

#include <random>

namespace hpc::doubles {
namespace {

using Kind = StepCall::Kind;

struct Lambda final : Kernel {
  explicit Lambda(std::function<void()> body) : body(std::move(body)) {}
  void run() override { body(); }
  std::function<void()> body;
};

/// A step of copies within one array: a kernel of ours where it computes, and
/// work like NCCL's where it communicates.
struct CopyingStep {
  static constexpr int64_t length = 1024;

  CopyingStep() {
    std::iota(start.begin(), start.end(), 1);
    memory = toDevice(*gpu, start);
  }

  StepCall &add(Kind kind, int64_t from, int64_t to, int64_t count) {
    std::byte *source = memory.get() + from * sizeof(float);
    std::byte *target = memory.get() + to * sizeof(float);
    size_t bytes = count * sizeof(float);
    StepCall &call = calls.emplace_back(
        StepCall{nullptr, kind, 0, {{source, bytes}}, {{target, bytes}}});
    Work work{"a message", {{source, bytes}}, {{target, bytes}}, [=, this] {
                std::memcpy(target, source, bytes);
                return target != stuckAt;
              }};
    if (call.communicates())
      kernels.push_back(std::make_unique<Lambda>(
          [work, this] { enqueue(gpu->communication().stream(), work); }));
    else
      kernels.push_back(gpu->prepareCollect(
          {source, fb::DType::F32, {count}, {1}},
          {target, fb::DType::F32, {count}, {1}}, /*dim=*/0));
    call.kernel = kernels.back().get();
    copies.push_back({from, to, count});
    return call;
  }

  void expectResultOf(CallSchedule &schedule,
                      std::span<CallSchedule::TimePoint> timeline = {}) {
    RankMemory(gpu.get()).copyIn(memory.get(), std::as_bytes(std::span(start)));
    schedule.run(timeline);
    std::vector<float> expected = start;
    for (auto [from, to, count] : copies)
      std::copy_n(expected.begin() + from, count, expected.begin() + to);
    EXPECT_EQ(toHost<float>(*gpu, memory.get(), length), expected);
  }

  std::unique_ptr<cuda::Gpu> gpu = openGpu();
  std::vector<float> start = std::vector<float>(length);
  std::shared_ptr<std::byte> memory;
  /// The message to here never ends.
  std::byte *stuckAt = nullptr;
  std::vector<std::array<int64_t, 3>> copies;
  std::vector<std::unique_ptr<Kernel>> kernels;
  std::vector<StepCall> calls;
};

bool writesInto(const StepCall &writer, const StepCall &other) {
  MemoryRange written = writer.writes[0];
  return std::ranges::any_of(std::array{other.reads[0], other.writes[0]},
                             [&](MemoryRange range) {
                               return written.data < range.data + range.bytes &&
                                      range.data < written.data + written.bytes;
                             });
}

TEST(CudaSchedule, WaitsForJustTheLastConflict) {
  std::mt19937 random(1);
  std::array<std::byte, 400> memory{};
  auto draw = [&] {
    return MemoryRange{&memory[random() % 300],
                       1 + random() % (random() % 8 ? 9 : 99)};
  };
  std::vector<StepCall> calls(500);
  for (StepCall &call : calls)
    call = {nullptr, static_cast<Kind>(random() % 4), 0, {draw()}, {draw()}};
  std::vector<std::optional<size_t>> expected(calls.size());
  std::map<bool, size_t> covered;
  for (size_t i = 0; i < calls.size(); ++i) {
    size_t &next = covered[calls[i].communicates()];
    for (size_t j = next; j < i; ++j)
      if (calls[i].communicates() != calls[j].communicates() &&
          (writesInto(calls[i], calls[j]) || writesInto(calls[j], calls[i])))
        next = *(expected[i] = j) + 1;
  }
  EXPECT_EQ(cuda::findWaits(calls), expected);
}

TEST(CudaSchedule, GivesTheResultsOfRunningInTurn) {
  CopyingStep step;
  std::mt19937 random(1);
  // More calls than one graph takes, in blocks of 64 bytes like an arena's.
  for (int i = 0; i < 2300; ++i) {
    int64_t from = random() % 62;
    int64_t to = (from + 3 + random() % 56) % 62;
    Kind kind = random() % 2 ? Kind::Collective : Kind::Transfer;
    if (random() % 8 == 0)
      kind = Kind::Compute;
    step.add(i == 100 ? Kind::HostDriven : kind, 16 * from, 16 * to,
             16 * (1 + random() % 3));
  }
  std::unique_ptr<CallSchedule> schedule = step.gpu->schedule(step.calls);
  for (int run = 0; run < 3; ++run)
    step.expectResultOf(*schedule);
  EXPECT_GT(step.gpu->timeIdle().count(), 0);

  std::vector<CallSchedule::TimePoint> timeline(step.calls.size() + 1);
  step.expectResultOf(*schedule, timeline);
  EXPECT_TRUE(std::ranges::is_sorted(timeline));
  EXPECT_LT(timeline.front(), timeline.back());
}

struct ImpatientWatcher final : cuda::CommunicationWatcher {
  void poll(const Kernel &unfinished, std::chrono::nanoseconds) override {
    late = &unfinished;
    throw Error("gave up");
  }
  void finished(const Kernel &) override { ++count; }

  const Kernel *late = nullptr;
  int count = 0;
};

TEST(CudaSchedule, NamesTheFirstUnfinishedCall) {
  for (int stepsBefore : {0, 2}) {
    CopyingStep step;
    for (int i = 0; i < 4; ++i)
      step.add(i == 1 ? Kind::Compute : Kind::Collective, 0, 16 * (i + 1), 16);
    // Two more graphs, which must not both be launched behind the first.
    Lambda nothing([] {});
    step.calls.resize(4100, {&nothing});
    ImpatientWatcher watcher;
    step.gpu->watch(&watcher);
    std::unique_ptr<CallSchedule> schedule = step.gpu->schedule(step.calls);
    for (int i = 0; i < stepsBefore; ++i)
      schedule->run({});
    EXPECT_EQ(watcher.count, 3 * stepsBefore);
    step.stuckAt = const_cast<std::byte *>(step.calls[2].writes[0].data);
    EXPECT_THROW(schedule->run({}), Error);
    EXPECT_EQ(watcher.late, step.calls[2].kernel);
    // As an abort does; freeing memory waits for the GPU.
    step.stuckAt = nullptr;
    step.memory.reset();
  }
}

/// The schedule is not told what the second copy touches, and so drops a wait.
void runWithoutWait(Kind first, Kind second, int64_t from, int64_t to) {
  CopyingStep step;
  step.add(first, 64, 256, 64);
  StepCall &hidden = step.add(second, from, to, 64);
  hidden.reads = hidden.writes = {};
  std::unique_ptr<CallSchedule> schedule = step.gpu->schedule(step.calls);
  schedule->run({});
  std::ranges::reverse(step.start);
  RankMemory(step.gpu.get())
      .copyIn(step.memory.get(), std::as_bytes(std::span(step.start)));
  schedule->run({});
}

TEST(CudaDouble, CatchesADroppedWait) {
  // A child of a fork could not open the GPU.
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  // The buffers overlap in part, so a kernel's pointers give nothing away.
  for (auto [first, second] : {std::pair(Kind::Collective, Kind::Compute),
                               std::pair(Kind::Compute, Kind::Collective)}) {
    for (int64_t shift : {-32, 32}) {
      EXPECT_DEATH(runWithoutWait(first, second, 256 + shift, 512), "race");
      EXPECT_DEATH(runWithoutWait(first, second, 512, 64 + shift), "race");
      EXPECT_DEATH(runWithoutWait(first, second, 512, 256 + shift), "race");
    }
    runWithoutWait(first, second, 64, 512);
  }
}

TEST(CudaDouble, KeepsTheHostOutAndCapturesStrictly) {
  CopyingStep step;
  EXPECT_DEATH(*static_cast<volatile std::byte *>(step.memory.get()) = {}, "");
  CUstream stream = step.gpu->communication().stream();
  auto capture = [&] {
    cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  };
  EXPECT_DEATH((capture(), step.gpu->allocate(1)), "not allowed");
  EXPECT_DEATH((capture(), cuStreamQuery(stream)), "in its capture");
  EXPECT_DEATH((cuCtxSetCurrent(nullptr), cuStreamQuery(stream)), "context");
}

TEST(CudaMemory, CarriesAShardThatIsLargerThanTheStaging) {
  auto gpu = openGpu();
  RankMemory memory(gpu.get());
  // Even one entry of the first dimension is too large, and some is padding.
  int64_t width = gpu->staging().size() / sizeof(int64_t) / 2;
  std::vector<int64_t> whole = {3, 4, width};
  Shard shard{{1, 1, 0}, {2, 2, width}, {2, 3, width}};
  MemoryBlock block(gpu.get(), byteCount(fb::DType::I64, shard.shape));
  auto forEachSample = [&](const Shard &piece, auto visit) {
    forEachRun(whole, piece, width, visit);
  };
  memory.write(shard, fb::DType::I64, block.data(),
               [&](const Shard &piece, std::byte *out) {
                 forEachSample(piece, [&](hpc::Run run) {
                   reinterpret_cast<int64_t *>(out)[run.shardIndex] =
                       run.wholeIndex;
                 });
               });
  forEachSample(shard, [&](hpc::Run run) {
    EXPECT_EQ(memory.readScalar<int64_t>(block.data() + 8 * run.shardIndex),
              run.wholeIndex);
  });
  int rows = 0;
  memory.read(shard, fb::DType::I64, block.data(),
              [&](const Shard &piece, const std::byte *values) {
                forEachSample(piece, [&](hpc::Run run) {
                  ++rows;
                  EXPECT_EQ(
                      reinterpret_cast<const int64_t *>(values)[run.shardIndex],
                      run.wholeIndex);
                });
              });
  EXPECT_EQ(rows, 4);
}

} // namespace
} // namespace hpc::doubles
