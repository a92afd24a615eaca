#pragma once

#include "runtime/support/File.h"
#include "runtime/support/Mapping.h"

namespace hpc {

/// Memory for processes of one host that are not forked from each other. It has
/// no name, so it is not limited by /dev/shm and ends with its last user.
///
/// One process creates it, and takes its mappings. The others then open it, and
/// take the same sizes in the same order.
class SharedPool {
public:
  SharedPool();
  /// The creator's pool must still be there. Throws an Error if this process
  /// cannot reach it.
  explicit SharedPool(const std::string &address);

  [[nodiscard]] std::string address() const;
  /// It may outlive the pool.
  Mapping take(size_t size);

  [[nodiscard]] const File &memory() const { return file; }
  [[nodiscard]] uint64_t bytesTaken() const { return used; }

private:
  File file;
  bool isCreator;
  uint64_t used = 0;
};

} // namespace hpc
