#pragma once

#include "runtime/transport/KeyValueStore.h"
#include "runtime/transport/Rendezvous.h"

#include <map>
#include <optional>

namespace hpc {

/// One run's keys in a store, and one rank's way of waiting for them.
///
/// The store outlives a run that torchrun restarts, and each host counts the
/// restarts by itself. So rank 0 draws a fresh prefix for the keys, and answers
/// each rank under a key that this rank has drawn.
class StoreSession {
public:
  /// Waits for all ranks. Throws an Error that names those that do not come.
  StoreSession(std::unique_ptr<KeyValueStore> store, RankPlace place,
               double timeoutSeconds);

  [[nodiscard]] KeyValueStore &store() const { return *server; }
  [[nodiscard]] std::string key(std::string_view name, int64_t number) const;

  /// Polls until `isReady`, and shows meanwhile that this rank is alive. Throws
  /// an Error if another rank aborts, and at the timeout. That one names the
  /// silent ranks, or if there are none, the `awaited` ones.
  void await(const std::function<bool()> &isReady,
             const std::function<std::vector<int>()> &awaited,
             Activity activity);

  /// See Transport.
  void showAlive();
  std::vector<int> findSilentRanks();

  /// See Rendezvous.
  void leave();
  void abort(std::string_view reason);

  const RankPlace place;
  /// Names the ranks in errors.
  RankGrid grid;

private:
  using Seconds = std::chrono::duration<double>;

  static bool poll(const std::function<bool()> &isReady, Seconds limit);
  [[nodiscard]] std::optional<std::string> find(const std::string &key) const;
  [[nodiscard]] std::string describeTimeout(const std::vector<int> &late,
                                            std::string_view label) const;
  [[nodiscard]] std::map<int, std::string> listArrivals() const;
  [[nodiscard]] std::string describeAbsent() const;
  void welcomeOthers();
  void reportToLead();
  std::vector<int> callRoll();
  void publishSilent(const std::vector<int> &ranks);

  std::unique_ptr<KeyValueStore> server;
  Seconds timeout;
  /// Between two signs of life.
  Seconds beat;
  std::string prefix;
  std::chrono::steady_clock::time_point lastSign;
};

} // namespace hpc
