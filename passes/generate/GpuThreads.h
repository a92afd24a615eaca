#pragma once

#include "passes/generate/GpuLaunch.h"

namespace hpc {

/// Builds what a thread does with the gpu dialect: find its place, wait for its
/// block, and exchange values. All threads of a block must reach such code.
class GpuThreads {
public:
  using Combine = llvm::function_ref<Value(Value, Value)>;

  /// Begins a kernel in the builder's gpu.module, and moves into it.
  GpuThreads(mlir::ImplicitLocOpBuilder &b, StringRef name,
             ArrayRef<Type> parameters, GpuGrid grid);

  [[nodiscard]] Value parameter(int64_t index) const;
  /// Promises that nothing writes the memory behind it while the kernel runs.
  void markReadOnly(int64_t index);
  /// Both are i64.
  [[nodiscard]] Value getBlock() const { return block; }
  [[nodiscard]] Value getThread() const { return thread; }

  void barrier();
  /// Combines the scalars of each `width` neighbouring threads, a power of two,
  /// in a fixed order. All of them get the result.
  Value allReduce(Value scalar, int64_t width, Combine combine);

private:
  Value shuffle(Value scalar, int64_t laneMask);
  Value totalOfWarp(Value warp);
  Value number(int64_t value, unsigned bits = 64);

  mlir::ImplicitLocOpBuilder &b;
  Operation *function;
  Value block;
  Value thread;
};

} // namespace hpc
