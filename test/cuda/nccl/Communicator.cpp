#include "test/cuda/nccl/Communicator.h"

#include "test/cuda/doubles/Work.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <unistd.h>

namespace hpc::doubles {

void requireUsable(ncclComm_t communicator, const char *function) {
  if (!communicator || communicator->hasEnded)
    fail(fmt::format("{}: the communicator is null or has ended", function));
  if (communicator->device != currentDevice())
    fail(fmt::format("{}: the communicator is of another GPU", function));
}

} // namespace hpc::doubles

namespace doubles = hpc::doubles;

ncclResult_t ncclGetUniqueId(ncclUniqueId *uniqueId) {
  *uniqueId = doubles::Fabric::createId();
  return ncclSuccess;
}

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int nranks, ncclUniqueId commId,
                              int rank) {
  doubles::requireNoGroup("ncclCommInitRank");
  if (rank < 0 || rank >= nranks || nranks > doubles::Fabric::maxRanks)
    return ncclInvalidArgument;
  int device = doubles::currentDevice();
  auto fabric = std::make_shared<doubles::Fabric>(commId, rank, nranks, device);
  if (fabric->sharesDevice() && !std::getenv("NCCL_HOSTID"))
    return ncclInvalidUsage;
  *comm = new ncclComm{fabric, "world", {}, rank, device};
  for (int member = 0; member < nranks; ++member)
    (*comm)->members.push_back(member);
  return ncclSuccess;
}

ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key,
                           ncclComm_t *newcomm, ncclConfig_t *config) {
  doubles::requireUsable(comm, "ncclCommSplit");
  doubles::requireNoGroup("ncclCommSplit");
  if (comm->unfinished > 0)
    doubles::fail("ncclCommSplit: the communicator has unfinished calls");
  if (color < 0 || config)
    doubles::fail("ncclCommSplit: the double needs a color, and no config");

  // Colour, key and index, which sort into the new communicators' orders.
  std::vector<std::array<int, 3>> choices(comm->size());
  std::array own = {color, key, comm->self};
  std::string name = fmt::format("{}/split {}", comm->name, comm->splits++);
  std::vector<doubles::Message> messages;
  for (int i = 0; i < comm->size(); ++i)
    for (bool isOutgoing : {true, false})
      messages.push_back(
          {comm->members[i], isOutgoing, name,
           std::as_writable_bytes(std::span(isOutgoing ? own : choices[i]))});
  while (!comm->fabric->advance(messages))
    usleep(200);

  std::ranges::sort(choices);
  *newcomm = new ncclComm{.fabric = comm->fabric,
                          .name = fmt::format("{}.{}", name, color),
                          .device = comm->device};
  for (auto [theirColor, theirKey, index] : choices) {
    if (index == comm->self)
      (*newcomm)->self = (*newcomm)->size();
    if (theirColor == color)
      (*newcomm)->members.push_back(comm->members[index]);
  }
  return ncclSuccess;
}

ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  doubles::requireUsable(comm, "ncclCommDestroy");
  if (comm->unfinished > 0 || comm->graphs.use_count() > 1)
    doubles::fail("ncclCommDestroy would hang: an unfinished call or a graph "
                  "still uses the communicator");
  comm->hasEnded = true;
  return ncclSuccess;
}

ncclResult_t ncclCommAbort(ncclComm_t comm) {
  if (comm->hasEnded.exchange(true))
    doubles::fail("ncclCommAbort: the communicator has ended");
  return ncclSuccess;
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *asyncError) {
  doubles::requireUsable(comm, "ncclCommGetAsyncError");
  *asyncError = comm->error;
  return ncclSuccess;
}

const char *ncclGetErrorString(ncclResult_t result) {
  if (result == ncclRemoteError)
    return "the network broke";
  return result == ncclInvalidUsage ? "invalid usage" : "another error";
}

const char *ncclGetLastError(ncclComm_t comm) { return ""; }
