#include "runtime/nccl/Communicators.h"

#include "runtime/support/Signals.h"
#include "runtime/transport/Labels.h"

#include <ranges>
#include <thread>

using namespace std::chrono_literals;

namespace hpc::nccl {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::string_view startLabel = "the start of NCCL";
constexpr auto spinTime = 1ms;
constexpr auto napTime = 100us;
/// A longer gap between two polls means that the job was suspended.
constexpr Clock::duration longestGap = 500ms;
/// How long NCCL gets to free what it holds. The process is about to end.
constexpr auto endingPatience = 5s;

} // namespace

Communicators::Communicators(const NcclRequest &request)
    : host(request.host), gpu(static_cast<cuda::Gpu &>(request.gpu)),
      grid(request.grid), rank(request.rank), timeout(request.policy.timeout),
      nccl(gpu) {
  CUdevice device = 0;
  HPC_CU(gpu.driver(), cuDeviceGet, &device, gpu.ordinal());
  HPC_CU(gpu.driver(), cuDevicePrimaryCtxRetain, &context, device);
  stage = create(startLabel, [nccl = nccl, ranks = grid.rankCount(),
                              id = shareId(), rank = rank](ncclComm_t *made) {
    return nccl.ncclCommInitRank(made, ranks, id, rank);
  });
  if (grid.stageCount() > 1)
    stage = split(world(), grid.stageOf(rank), rank, startLabel);
}

Communicators::~Communicators() {
  // Destroying waits for the other ranks, but aborting may drop bytes that
  // they have yet to get.
  if (std::uncaught_exceptions() > 0)
    abortAll();
  else if (!all.empty())
    endings.push_back(startThread([nccl = nccl, all = all] {
      for (ncclComm_t communicator : std::views::reverse(all))
        nccl.ncclCommDestroy(communicator);
      return ncclSuccess;
    }));
  auto deadline = Clock::now() + endingPatience;
  for (const auto &ending : endings)
    ending.wait_until(deadline);
}

ncclUniqueId Communicators::shareId() {
  ncclUniqueId own{}, shared{};
  if (rank == 0) {
    // It starts a thread, which inherits this.
    BlockedSignals leftToOtherThreads(terminationSignals);
    check(nccl.ncclGetUniqueId(&own), startLabel);
  }
  std::vector<int64_t> shape = {sizeof(ncclUniqueId)};
  host.prepareReduceAll(fb::Reduction::Max, {&own, fb::DType::U8, shape, {1}},
                        {&shared, fb::DType::U8, shape, {1}},
                        std::string(startLabel))
      ->run();
  return shared;
}

ncclComm_t Communicators::ofGroup(const std::vector<int> &members,
                                  std::string_view label) {
  if (members == grid.allRanks())
    return world();
  ncclComm_t &group = groups[members];
  if (!group)
    group = split(stage, members.front(),
                  std::ranges::find(members, rank) - members.begin(),
                  fmt::format("the set-up of {}", label));
  return group;
}

ncclComm_t Communicators::split(ncclComm_t parent, int color, int key,
                                std::string_view label) {
  return create(label, [=, nccl = nccl](ncclComm_t *made) {
    return nccl.ncclCommSplit(parent, color, key, made, /*config=*/nullptr);
  });
}

ncclComm_t
Communicators::create(std::string_view label,
                      std::function<ncclResult_t(ncclComm_t *)> call) {
  auto made = std::make_shared<ncclComm_t>();
  isCreating = true;
  callPatiently(label,
                [made, call = std::move(call)] { return call(made.get()); });
  isCreating = false;
  return all.emplace_back(*made);
}

void Communicators::enqueue(const std::vector<Operation> &operations,
                            bool mayConnect, std::string_view label) {
  if (hasFailed)
    throw Error("cannot run {}: NCCL has failed before", label);
  CUstream stream = gpu.communication().stream();
  if (mayConnect)
    callPatiently(label, [nccl = nccl, operations, stream] {
      return nccl.enqueue(operations, stream);
    });
  else
    check(nccl.enqueue(operations, stream), label);
}

std::future<ncclResult_t> Communicators::startThread(Call call) const {
  // NCCL takes the GPU to use from the thread's context.
  std::packaged_task task([setCurrent = gpu.driver().cuCtxSetCurrent,
                           context = context, call = std::move(call)] {
    return setCurrent(context) == CUDA_SUCCESS ? call()
                                               : ncclUnhandledCudaError;
  });
  std::future<ncclResult_t> result = task.get_future();
  BlockedSignals leftToOtherThreads(terminationSignals);
  std::thread(std::move(task)).detach();
  return result;
}

void Communicators::callPatiently(std::string_view label, Call call) {
  std::future<ncclResult_t> result = startThread(std::move(call));
  await(label,
        [&] { return result.wait_for(napTime) == std::future_status::ready; });
  check(result.get(), label);
}

void Communicators::await(std::string_view label,
                          const std::function<bool()> &isOver) {
  Clock::duration waited{};
  for (auto last = Clock::now(); !isOver();) {
    poll(label, waited);
    if (waited > spinTime)
      std::this_thread::sleep_for(napTime);
    auto now = Clock::now();
    waited += std::min(now - std::exchange(last, now), longestGap);
  }
}

void Communicators::awaitStream(std::string_view label) {
  await(label, [this] {
    CUresult state = gpu.driver().cuStreamQuery(gpu.communication().stream());
    if (state == CUDA_ERROR_NOT_READY)
      return false;
    gpu.driver().check(state, "cuStreamQuery");
    return true;
  });
}

void Communicators::poll(std::string_view label,
                         std::chrono::duration<double> waited) {
  host.showAlive();
  for (ncclComm_t communicator : all) {
    ncclResult_t state = ncclSuccess;
    ncclResult_t result = nccl.ncclCommGetAsyncError(communicator, &state);
    if (result == ncclSuccess && state != ncclInProgress)
      result = state;
    check(result, label);
  }
  if (waited >= timeout)
    failAfterTimeout(label);
}

void Communicators::check(ncclResult_t result, std::string_view label) {
  if (result == ncclSuccess)
    return;
  std::string cause = nccl.describe(result);
  abortAll();
  throw Error("NCCL failed on {} in {}: {}; NCCL_DEBUG=WARN shows more",
              grid.describeRank(rank), label, cause);
}

void Communicators::failAfterTimeout(std::string_view label) {
  // Aborting breaks connections, and the others would report that instead.
  std::vector<int> silent;
  try {
    silent = host.findSilentRanks();
  } catch (...) {
    abortAll();
    throw;
  }
  abortAll();
  if (silent.empty())
    throw timeoutError(timeout.count(), "the GPUs", label,
                       "all ranks are waiting, so a GPU or the network between "
                       "them is stuck or slow; NCCL_DEBUG=WARN shows more");
  throw timeoutError(timeout.count(), describeRanks(grid, silent), label);
}

/// All at once, since an abort releases its own kernels and then waits for all
/// others, and for the CUDA graphs that hold its communicator to be destroyed.
void Communicators::abortAll() {
  hasFailed = true;
  // A split that is stuck still uses its parent, and the GPU is idle.
  if (!isCreating)
    for (ncclComm_t communicator : all)
      endings.push_back(startThread([nccl = nccl, communicator] {
        return nccl.ncclCommAbort(communicator);
      }));
  all.clear();
}

} // namespace hpc::nccl
