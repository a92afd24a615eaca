// Each warp runs as far as it can before the next one starts, and each lane of
// it likewise. That is the schedule most likely to expose a missing barrier.
#include "test/cuda/emulation/Launch.h"

#include "test/cuda/emulation/Fiber.h"
#include "test/cuda/emulation/Intrinsics.h"
#include "test/cuda/emulation/Threads.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <mutex>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

namespace hpc::emulation {
namespace {

constexpr size_t stackBytes = 256 << 10;
/// sm_90's limits.
constexpr size_t mostSharedBytes = 227 << 10;
constexpr uint32_t mostThreads = 1024;
constexpr size_t sharedMappingBytes = 256 << 10;
constexpr size_t copyBytes = 16;
constexpr int nanByte = 0xFF;

enum class State : uint8_t { New, AtBarrier, AtWarpInstruction, Done };

struct PendingCopy {
  void *to;
  std::array<std::byte, copyBytes> data;
  int group;
};

struct Thread {
  [[nodiscard]] bool waitsWith(const Thread &other) const {
    return state == other.state && line == other.line &&
           instruction == other.instruction;
  }

  Dim3 id;
  State state = State::New;
  int line = 0;
  WarpInstruction instruction = nullptr;
  void *operands = nullptr;
  std::byte *stackEnd = nullptr;
  Continuation continuation = nullptr;
  std::vector<PendingCopy> copies;
  int committedGroups = 0;
};

/// The one block that is running.
struct Block {
  Dim3 id, size, gridSize;
  KernelFunction kernel = nullptr;
  void **parameters = nullptr;
  std::array<Thread, mostThreads> storage;
  std::span<Thread> threads;
  Thread *current = nullptr;
  Continuation scheduler = nullptr;
  const char *failure = nullptr;
  std::span<std::byte> shared;
  std::vector<std::byte *> freeStacks;
  /// Picks the order of blocks, warps and lanes.
  uint32_t turn = 0;
} running;

void suspend(State state, WarpInstruction instruction, int line) {
  Thread &thread = *running.current;
  thread.state = state;
  thread.instruction = instruction;
  thread.line = line;
  switchFiber(&thread.continuation, running.scheduler);
}

void runThread() {
  running.kernel(running.parameters);
  if (!running.current->copies.empty())
    failLaunch("a thread ends before its cp.async has arrived");
  suspend(State::Done, nullptr, 0);
}

std::byte *takeStack() {
  if (running.freeStacks.empty()) {
    // Stacks that all ended at a page would share a few sets of the cache.
    static size_t made = 0;
    return mapBetweenGuards(stackBytes) + stackBytes - made++ % 32 * 320;
  }
  std::byte *stackEnd = running.freeStacks.back();
  running.freeStacks.pop_back();
  return stackEnd;
}

void releaseStack(Thread &thread) {
  if (thread.stackEnd)
    running.freeStacks.push_back(thread.stackEnd);
  thread.stackEnd = nullptr;
}

[[noreturn]] void throwFailure(const char *reason) {
  std::ranges::for_each(running.threads, releaseStack);
  throw std::runtime_error("in block " + std::to_string(running.id.x) +
                           " of an emulated kernel, " + reason);
}

void resume(Thread &thread) {
  if (thread.state == State::New) {
    thread.stackEnd = takeStack();
    thread.continuation = startFiber(thread.stackEnd, runThread);
  }
  running.current = &thread;
  switchFiber(&running.scheduler, thread.continuation);
  if (running.failure)
    throwFailure(running.failure);
  if (thread.state == State::Done)
    releaseStack(thread);
}

/// Upwards or downwards, by one bit of the turn.
size_t inOrder(size_t index, size_t count, int bit) {
  return (running.turn >> bit & 1) != 0 ? count - 1 - index : index;
}

bool waitTogether(std::span<const Thread> threads) {
  return std::ranges::all_of(threads, [&](const Thread &thread) {
    return thread.waitsWith(threads[0]);
  });
}

/// Until its lanes are at a barrier or done.
void runWarp(std::span<Thread> lanes) {
  for (;;) {
    for (size_t i = 0; i < lanes.size(); ++i)
      resume(lanes[inOrder(i, lanes.size(), 1)]);
    if (!waitTogether(lanes))
      throwFailure("the lanes of a warp diverge at a barrier or a warp "
                   "instruction");
    if (lanes[0].state != State::AtWarpInstruction)
      return;
    if (lanes.size() != warpLanes)
      throwFailure("a warp instruction runs in a partial warp");
    std::array<void *, warpLanes> operands;
    std::ranges::transform(lanes, operands.begin(), &Thread::operands);
    lanes[0].instruction(operands.data());
  }
}

void runBlock() {
  std::ranges::fill(running.shared, std::byte{nanByte});
  for (Thread &thread : running.threads) {
    thread.state = State::New;
    thread.copies.clear();
    thread.committedGroups = 0;
  }
  size_t count = running.threads.size();
  size_t warps = (count + warpLanes - 1) / warpLanes;
  do {
    for (size_t i = 0; i < warps; ++i) {
      size_t first = inOrder(i, warps, 0) * warpLanes;
      runWarp(running.threads.subspan(
          first, std::min<size_t>(warpLanes, count - first)));
    }
    if (!waitTogether(running.threads))
      throwFailure("the warps diverge at a barrier");
  } while (running.threads[0].state != State::Done);
}

uint64_t volume(Dim3 size) { return uint64_t{size.x} * size.y * size.z; }

Dim3 unflatten(uint64_t index, Dim3 size) {
  return {static_cast<uint32_t>(index % size.x),
          static_cast<uint32_t>(index / size.x % size.y),
          static_cast<uint32_t>(index / size.x / size.y)};
}

int32_t along(Dim3 value, int32_t axis) {
  return std::array{value.x, value.y, value.z}[axis];
}

} // namespace

void launch(KernelFunction kernel, Dim3 grid, Dim3 block, size_t sharedBytes,
            void **parameters) {
  if (volume(grid) == 0 || grid.x > INT32_MAX || grid.y > UINT16_MAX ||
      grid.z > UINT16_MAX || volume(block) == 0 ||
      volume(block) > mostThreads || block.z > 64 ||
      sharedBytes > mostSharedBytes)
    throw std::runtime_error("a launch's grid, block or shared memory is "
                             "empty or beyond a GPU's limits");
  static std::mutex oneAtATime;
  std::scoped_lock lock(oneAtATime);
  static std::byte *sharedEnd =
      mapBetweenGuards(sharedMappingBytes) + sharedMappingBytes;
  static uint32_t launches = 0;

  running.kernel = kernel;
  running.parameters = parameters;
  running.failure = nullptr;
  running.shared = {sharedEnd - (sharedBytes + 15) / 16 * 16, sharedBytes};
  running.threads = std::span(running.storage).first(volume(block));
  for (size_t i = 0; i < running.threads.size(); ++i)
    running.threads[i].id = unflatten(i, block);
  running.size = block;
  running.gridSize = grid;

  // Hashed, so that no period of a caller's launches keeps one order.
  uint32_t order = ++launches * 0x9E3779B1U >> 29;
  uint64_t blocks = volume(grid);
  for (uint64_t i = 0; i < blocks; ++i) {
    running.turn = order ^ (i % 4);
    running.id = unflatten(inOrder(i, blocks, 2), grid);
    runBlock();
  }
}

Dim3 threadIndex() { return running.current->id; }
Dim3 blockIndex() { return running.id; }
Dim3 blockSize() { return running.size; }
Dim3 gridSize() { return running.gridSize; }

void failLaunch(const char *reason) {
  running.failure = reason;
  suspend(State::Done, nullptr, 0);
  __builtin_unreachable();
}

void meetBlock(int line) { suspend(State::AtBarrier, nullptr, line); }

void meetWarp(WarpInstruction instruction, void *operands, int line) {
  running.current->operands = operands;
  suspend(State::AtWarpInstruction, instruction, line);
}

int laneId() { return (running.current - running.threads.data()) % warpLanes; }

uint32_t shuffle(uint32_t value, int lane, int line) {
  struct Exchange {
    uint32_t given, taken;
    int from;
  } mine{value, 0, lane & (warpLanes - 1)};
  meetWarp(
      [](void *const *lanes) {
        for (void *operands : std::span(lanes, warpLanes)) {
          auto &exchange = *static_cast<Exchange *>(operands);
          exchange.taken = static_cast<Exchange *>(lanes[exchange.from])->given;
        }
      },
      &mine, line);
  return mine.taken;
}

void requireShared(const void *address, size_t bytes) {
  ptrdiff_t offset =
      static_cast<const std::byte *>(address) - running.shared.data();
  if (offset < 0 || offset + bytes > running.shared.size() ||
      offset % bytes != 0)
    failLaunch("an address is misaligned or outside the shared memory");
}

void startCopy(void *to, const void *from, size_t sourceBytes) {
  requireShared(to, copyBytes);
  if (reinterpret_cast<uintptr_t>(from) % copyBytes != 0)
    failLaunch("cp.async reads a misaligned address");
  Thread &thread = *running.current;
  thread.copies.push_back({to, {}, thread.committedGroups});
  std::memcpy(thread.copies.back().data.data(), from, sourceBytes);
  std::memset(to, nanByte, copyBytes);
}

void commitCopyGroup() { ++running.current->committedGroups; }

void awaitCopyGroups(int mostPending) {
  Thread &thread = *running.current;
  auto copy = thread.copies.begin();
  for (; copy != thread.copies.end() &&
         copy->group < thread.committedGroups - mostPending;
       ++copy)
    std::memcpy(copy->to, copy->data.data(), copyBytes);
  thread.copies.erase(thread.copies.begin(), copy);
}

extern "C" {
int32_t emulatedThreadId(int32_t axis) { return along(threadIndex(), axis); }
int32_t emulatedBlockId(int32_t axis) { return along(running.id, axis); }
int32_t emulatedBlockDim(int32_t axis) { return along(running.size, axis); }
int32_t emulatedGridDim(int32_t axis) { return along(running.gridSize, axis); }
void emulatedBarrier() { meetBlock(0); }
uint32_t emulatedShuffleXor(uint32_t value, int32_t laneMask) {
  return shuffle(value, laneId() ^ laneMask, 0);
}
uint32_t emulatedShuffleIndex(uint32_t value, int32_t lane) {
  return shuffle(value, lane, 0);
}
void *emulatedSharedMemory() { return running.shared.data(); }
}

} // namespace hpc::emulation
