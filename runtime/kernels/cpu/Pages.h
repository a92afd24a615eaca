#pragma once

#include <cstddef>
#include <memory>

namespace hpc::cpu {

inline constexpr size_t cacheLine = 64;

/// Zeroed memory straight from the system, in huge pages where whole ones fit.
class Pages {
public:
  Pages() = default;
  explicit Pages(size_t bytes);

  [[nodiscard]] std::byte *data() const { return start; }
  [[nodiscard]] size_t size() const { return length; }

private:
  struct Unmap {
    size_t bytes;
    void operator()(void *address) const;
  };
  std::unique_ptr<void, Unmap> mapping;
  std::byte *start = nullptr;
  size_t length = 0;
};

} // namespace hpc::cpu
