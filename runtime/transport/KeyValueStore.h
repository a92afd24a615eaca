#pragma once

#include "runtime/support/Error.h"

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace hpc {

/// The store's server has gone, or has been silent for the timeout.
class StoreLost : public Error {
public:
  using Error::Error;
};

/// A server that keeps bytes by key for all ranks: c10d's TCPStore.
///
/// No call waits for a key. Each may throw StoreLost.
class KeyValueStore {
public:
  virtual ~KeyValueStore() = default;

  virtual void set(const std::string &key, std::string_view value) = 0;
  virtual void append(const std::string &key, std::string_view value) = 0;
  /// Adds to a number, which starts as zero, and returns the sum.
  virtual int64_t add(const std::string &key, int64_t amount) = 0;
  virtual void remove(const std::string &key) = 0;

  /// Whether it has all of them.
  virtual bool has(const std::vector<std::string> &keys) = 0;
  /// It must have all of them.
  virtual std::vector<std::string>
  get(const std::vector<std::string> &keys) = 0;

  /// In the background, unless a call is under way: adds one to `counter`, and
  /// looks at `watched`. Neither of these two waits or throws.
  virtual void pulse(const std::string &counter,
                     const std::string &watched) = 0;
  /// The latest value that a pulse has found.
  virtual std::optional<std::string> lastWatched() = 0;
};

struct StoreAddress {
  std::string host;
  uint16_t port;
  /// Whether this process is to run the server.
  bool serves;
  double timeoutSeconds;
};

} // namespace hpc

/// Of libhpc_store.so. Throws StoreLost if no server answers within the
/// timeout. The caller owns the result.
extern "C" hpc::KeyValueStore *hpcOpenStore(const hpc::StoreAddress &address);
