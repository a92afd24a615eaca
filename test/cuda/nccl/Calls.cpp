// The NCCL double's collectives, sends, receives and groups. A group is one
// piece of work on its stream, which lasts until all that it sent has arrived.
#include "runtime/transport/Reduce.h"
#include "test/cuda/doubles/Work.h"
#include "test/cuda/nccl/Communicator.h"

#include <fmt/format.h>

#include <algorithm>

namespace hpc::doubles {
namespace {

enum class Function { AllGather, AllReduce, ReduceScatter, Send, Recv };

struct Call {
  Function function;
  const char *name;
  ncclComm_t comm;
  const void *from;
  void *to;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  int peer = -1;

  [[nodiscard]] bool reduces() const {
    return function == Function::AllReduce ||
           function == Function::ReduceScatter;
  }
  [[nodiscard]] bool isPointToPoint() const {
    return function == Function::Send || function == Function::Recv;
  }
  [[nodiscard]] size_t pieceBytes() const {
    constexpr std::array sizes = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
    return count * sizes.at(type);
  }
  [[nodiscard]] Range read() const {
    size_t pieces = function == Function::ReduceScatter ? comm->size() : 1;
    return {from, from ? pieces * pieceBytes() : 0};
  }
  [[nodiscard]] Range written() const {
    size_t pieces = function == Function::AllGather ? comm->size() : 1;
    return {to, to ? pieces * pieceBytes() : 0};
  }
};

struct OpenGroup {
  int depth = 0;
  CUstream stream = nullptr;
  std::vector<Call> calls;
};
thread_local OpenGroup openGroup;

std::byte *addressIn(const void *data, size_t offset = 0) {
  return static_cast<std::byte *>(const_cast<void *>(data)) + offset;
}

bool overlap(Range a, Range b) {
  return a.bytes > 0 && b.bytes > 0 &&
         addressIn(a.data) < addressIn(b.data, b.bytes) &&
         addressIn(b.data) < addressIn(a.data, a.bytes);
}

void checkInPlaceRule(const Call &call) {
  size_t own = call.comm->self * call.pieceBytes();
  bool isInPlace =
      addressIn(call.from,
                call.function == Function::ReduceScatter ? own : 0) ==
      addressIn(call.to, call.function == Function::AllGather ? own : 0);
  if (overlap(call.read(), call.written()) && !isInPlace)
    fail(fmt::format("{}: the buffers overlap, but not as in-place ones must",
                     call.name));
}

/// Null unless the result is promised: 16-bit floats are rounded at each hop,
/// and a maximum may drop a NaN.
Reducer findReducer(const Call &call) {
  constexpr std::array<std::pair<ncclDataType_t, fb::DType>, 5> types = {
      {{ncclInt8, fb::DType::I8},
       {ncclUint8, fb::DType::U8},
       {ncclInt32, fb::DType::I32},
       {ncclInt64, fb::DType::I64},
       {ncclFloat32, fb::DType::F32}}};
  for (auto [type, dtype] : types) {
    if (type == call.type && call.op == ncclSum)
      return selectReducer(dtype, fb::Reduction::Sum);
    if (type == call.type && type != ncclFloat32 &&
        (call.op == ncclMax || call.op == ncclMin))
      return selectReducer(dtype, call.op == ncclMax ? fb::Reduction::Max
                                                     : fb::Reduction::Min);
  }
  return nullptr;
}

/// One run of a group of calls.
class GroupRun {
public:
  explicit GroupRun(const std::vector<Call> &calls)
      : calls(calls), inboxes(calls.size()) {
    for (size_t i = 0; i < calls.size(); ++i)
      listMessages(calls[i], inboxes[i]);
  }

  bool advance() {
    if (!calls.front().comm->fabric->advance(messages))
      return false;
    for (size_t i = 0; i < calls.size(); ++i)
      deliver(calls[i], inboxes[i]);
    return true;
  }

private:
  void listMessages(const Call &call, std::vector<std::byte> &inbox) {
    const ncclComm &comm = *call.comm;
    size_t piece = call.pieceBytes();
    std::string signature = fmt::format(
        "{} (count {}, type {}, op {}) on {}",
        call.isPointToPoint() ? "ncclSend or ncclRecv" : call.name, call.count,
        fmt::underlying(call.type), fmt::underlying(call.op), comm.name);
    if (call.isPointToPoint()) {
      bool sends = call.function == Function::Send;
      messages.push_back({comm.members[call.peer],
                          sends,
                          signature,
                          {addressIn(sends ? call.from : call.to), piece}});
      return;
    }
    inbox.resize(comm.size() * piece);
    size_t stride = call.function == Function::ReduceScatter ? piece : 0;
    for (int i = 0; i < comm.size(); ++i) {
      messages.push_back({comm.members[i],
                          true,
                          signature,
                          {addressIn(call.from, i * stride), piece}});
      messages.push_back({comm.members[i], false, signature,
                          std::span(inbox).subspan(i * piece, piece)});
    }
  }

  static void deliver(const Call &call, const std::vector<std::byte> &inbox) {
    if (!call.reduces() || call.comm->size() == 1) {
      std::ranges::copy(inbox, addressIn(call.to));
      return;
    }
    // NCCL promises no order, so take one that no other transport has.
    std::vector<const std::byte *> sources;
    for (int i = call.comm->size() - 1; i >= 0; --i)
      sources.push_back(inbox.data() + i * call.pieceBytes());
    findReducer(call)(sources, addressIn(call.to), call.pieceBytes());
  }

  const std::vector<Call> &calls;
  std::vector<std::vector<std::byte>> inboxes;
  std::vector<Message> messages;
};

bool networkBreaksNow(int rank) {
  static int groupsRun = 0;
  const char *setting = std::getenv("HPC_NCCL_DOUBLE_BREAK");
  return setting && fmt::format("{}:{}", rank, groupsRun++) == setting;
}

/// A group on a stream, or in a graph, where it runs again and again.
struct EnqueuedGroup {
  bool attempt() {
    ncclComm &comm = *calls.front().comm;
    if (comm.hasEnded)
      return true;
    if (!run) {
      run = std::make_unique<GroupRun>(calls);
      if (networkBreaksNow(comm.fabric->rank))
        comm.error = ncclRemoteError;
    }
    if (comm.error != ncclSuccess || !run->advance())
      return false;
    run.reset();
    comm.unfinished -= graph ? 0 : 1;
    return true;
  }

  std::vector<Call> calls;
  std::shared_ptr<bool> graph;
  std::unique_ptr<GroupRun> run;
};

void launchGroup(std::vector<Call> calls, CUstream stream) {
  ncclComm &comm = *calls.front().comm;
  bool isCaptured = isCapturing(stream);
  if (isCaptured && !std::getenv("NCCL_GRAPH_REGISTER"))
    fail("a capture would register its buffers, and so wait for other ranks");
  Work work{calls.front().name};
  for (const Call &call : calls) {
    for (const Call &other : calls)
      if (&call != &other && (overlap(call.written(), other.read()) ||
                              overlap(call.written(), other.written())))
        fail(fmt::format("{} writes memory that {} of the same group uses",
                         call.name, other.name));
    std::string connection = fmt::format("{} {}", call.name, call.peer);
    if (comm.connected.insert(connection).second && isCaptured)
      fail(fmt::format("{} would have to connect during a capture", call.name));
    if (call.from)
      work.reads.push_back(call.read());
    if (call.to)
      work.writes.push_back(call.written());
  }
  auto group = std::make_shared<EnqueuedGroup>();
  group->calls = std::move(calls);
  if (isCaptured)
    group->graph = comm.graphs;
  else
    ++comm.unfinished;
  work.attempt = [group] { return group->attempt(); };
  enqueue(stream, std::move(work));
}

ncclResult_t submit(const Call &call, CUstream stream) {
  requireUsable(call.comm, call.name);
  if (call.isPointToPoint() &&
      (call.peer < 0 || call.peer >= call.comm->size()))
    return ncclInvalidArgument;
  if (call.count == 0)
    return ncclSuccess;
  if ((call.function != Function::Recv && !isDeviceMemory(call.read())) ||
      (call.function != Function::Send && !isDeviceMemory(call.written())))
    fail(fmt::format("{}: a buffer is not in device memory", call.name));
  if (call.reduces() && !findReducer(call))
    fail(fmt::format("{}: this reduction would be inexact", call.name));
  if (!call.isPointToPoint())
    checkInPlaceRule(call);
  if (call.peer == call.comm->self && openGroup.depth == 0)
    fail(fmt::format("{}: with itself, a rank needs a group", call.name));
  if (!openGroup.calls.empty() &&
      (openGroup.stream != stream || openGroup.calls.front().comm != call.comm))
    fail("the double takes one stream and one communicator in a group");
  ncclGroupStart();
  openGroup.stream = stream;
  openGroup.calls.push_back(call);
  return ncclGroupEnd();
}

} // namespace

void requireNoGroup(const char *function) {
  if (openGroup.depth > 0)
    fail(fmt::format("{}: a group of calls is still open", function));
}

} // namespace hpc::doubles

using hpc::doubles::Function;
using hpc::doubles::openGroup;
using hpc::doubles::submit;

ncclResult_t ncclGroupStart() {
  ++openGroup.depth;
  return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
  if (openGroup.depth == 0)
    hpc::doubles::fail("ncclGroupEnd: no group is open");
  if (--openGroup.depth == 0 && !openGroup.calls.empty())
    launchGroup(std::exchange(openGroup.calls, {}), openGroup.stream);
  return ncclSuccess;
}

ncclResult_t ncclAllGather(const void *sendbuff, void *recvbuff,
                           size_t sendcount, ncclDataType_t datatype,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({Function::AllGather, __func__, comm, sendbuff, recvbuff,
                 sendcount, datatype},
                stream);
}

ncclResult_t ncclAllReduce(const void *sendbuff, void *recvbuff, size_t count,
                           ncclDataType_t datatype, ncclRedOp_t op,
                           ncclComm_t comm, cudaStream_t stream) {
  return submit({Function::AllReduce, __func__, comm, sendbuff, recvbuff, count,
                 datatype, op},
                stream);
}

ncclResult_t ncclReduceScatter(const void *sendbuff, void *recvbuff,
                               size_t recvcount, ncclDataType_t datatype,
                               ncclRedOp_t op, ncclComm_t comm,
                               cudaStream_t stream) {
  return submit({Function::ReduceScatter, __func__, comm, sendbuff, recvbuff,
                 recvcount, datatype, op},
                stream);
}

ncclResult_t ncclSend(const void *sendbuff, size_t count,
                      ncclDataType_t datatype, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return submit({Function::Send, __func__, comm, sendbuff, nullptr, count,
                 datatype, ncclSum, peer},
                stream);
}

ncclResult_t ncclRecv(void *recvbuff, size_t count, ncclDataType_t datatype,
                      int peer, ncclComm_t comm, cudaStream_t stream) {
  return submit({Function::Recv, __func__, comm, nullptr, recvbuff, count,
                 datatype, ncclSum, peer},
                stream);
}
