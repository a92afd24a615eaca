#pragma once

#include "runtime/nccl/Library.h"
#include "runtime/nccl/NcclPlugin.h"

#include <future>
#include <map>

namespace hpc::nccl {

/// A rank's communicators, and all that keeps a call of NCCL from hanging.
///
/// They are NCCL's blocking kind. A call blocks the host only to make a
/// communicator or a connection, and such a call runs on a thread that is left
/// behind at the timeout. Any failure aborts them all and throws an Error.
class Communicators {
public:
  /// Waits for all ranks.
  explicit Communicators(const NcclRequest &request);
  Communicators(const Communicators &) = delete;
  Communicators &operator=(const Communicators &) = delete;
  ~Communicators();

  /// Of all ranks, in their order.
  [[nodiscard]] ncclComm_t world() const { return all.front(); }
  /// Of a mesh group, in the order of `members`. For a new one, all ranks of
  /// the stage must ask together, each for its own group.
  ncclComm_t ofGroup(const std::vector<int> &members, std::string_view label);

  /// On the communication stream. NCCL connects on first use, so pass
  /// `mayConnect` unless the same operations have been enqueued before.
  void enqueue(const std::vector<Operation> &operations, bool mayConnect,
               std::string_view label);
  /// Call it over and over during a wait, which has so far taken `waited`.
  void poll(std::string_view label, std::chrono::duration<double> waited);
  /// Polls until `isOver`.
  void await(std::string_view label, const std::function<bool()> &isOver);
  /// Polls until the communication stream is idle.
  void awaitStream(std::string_view label);

private:
  using Call = std::function<ncclResult_t()>;

  /// `call` must own all that it uses.
  [[nodiscard]] std::future<ncclResult_t> startThread(Call call) const;
  void callPatiently(std::string_view label, Call call);
  ncclComm_t create(std::string_view label,
                    std::function<ncclResult_t(ncclComm_t *)> call);
  ncclComm_t split(ncclComm_t parent, int color, int key,
                   std::string_view label);
  ncclUniqueId shareId();
  void check(ncclResult_t result, std::string_view label);
  [[noreturn]] void failAfterTimeout(std::string_view label);
  void abortAll();

  Transport &host;
  cuda::Gpu &gpu;
  RankGrid grid;
  int rank;
  std::chrono::duration<double> timeout;
  Library nccl;
  CUcontext context = nullptr;

  /// In the order of their making; empty once they are aborted.
  std::vector<ncclComm_t> all;
  ncclComm_t stage = nullptr;
  std::map<std::vector<int>, ncclComm_t> groups;
  bool isCreating = false;
  bool hasFailed = false;
  std::vector<std::future<ncclResult_t>> endings;
};

} // namespace hpc::nccl
