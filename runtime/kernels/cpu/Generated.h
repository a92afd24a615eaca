#pragma once

#include "runtime/kernels/Device.h"
#include "runtime/kernels/cpu/Context.h"
#include "runtime/support/File.h"

namespace hpc::cpu {

/// The compiler's kernels: a shared object, loaded from memory.
class GeneratedCode {
public:
  explicit GeneratedCode(std::span<const std::byte> code);

  [[nodiscard]] std::unique_ptr<Kernel>
  prepare(Context &context, const std::string &symbol, int64_t rows,
          std::span<const TensorView> operands,
          std::span<const int64_t> coordinates) const;

private:
  struct Unload {
    void operator()(void *library) const;
  };
  /// Stays open: the loader knows the library by this descriptor's path, and
  /// would answer with it for another file that got the same number.
  File file;
  std::unique_ptr<void, Unload> library;
};

} // namespace hpc::cpu
