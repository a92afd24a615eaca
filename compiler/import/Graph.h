// Mutable, aliasing tensors on one side, and immutable hpc values on the other.
//
// Every tensor of a traced model is an at::Tensor on the CPU. A constant has
// its elements. A traced tensor has only sizes and strides, and its storage is
// the key to a Memory, which holds the value of the storage's first tensor, the
// base. A view is a chain of steps from the base. Reading a view replays the
// steps; writing to it undoes them one by one and gives the base a new value,
// which every other view then sees:
//
//   y = x.t(); y[0] += 1      x' = transpose(concat(y[:1] + 1, y[1:]))
//
// As in PyTorch, elements belong to the memory but gradients to the tensor. A
// view from `detach`, or one made while c10::GradMode is off, sees its parent's
// elements and has a gradient of its own. While the mode is off, reads pass no
// gradient, and a write leaves the tensor's gradient going where it went.
#pragma once

#include "compiler/import/Call.h"
#include "compiler/import/Gradients.h"
#include "dialects/hpc/TensorBuilder.h"

#include "mlir/Dialect/Func/IR/FuncOps.h"

#include <functional>
#include <memory>
#include <unordered_map>

namespace hpc::importer {

struct ViewStep {
  std::function<Value(Value parent)> read;
  /// The parent's value once the view holds `updated`. Null if some elements
  /// of the view share their place.
  std::function<Value(Value parent, Value updated)> write;
  bool detaches = false;
};

/// The function being built, and the value that each tensor has in it now.
class Graph {
public:
  explicit Graph(mlir::func::FuncOp function);

  mlir::Type elementType(at::ScalarType dtype);
  mlir::RankedTensorType tensorType(at::IntArrayRef shape,
                                    at::ScalarType dtype);

  /// A new traced tensor; contiguous unless there are `strides`.
  Tensor wrap(Value value, at::IntArrayRef strides = {});
  /// A traced tensor laid out as `like`, whose value is built at first use.
  Tensor wrapLazily(const Tensor &like, std::function<Value()> build);
  [[nodiscard]] bool isTraced(const Tensor &tensor) const;

  /// Whether a parameter's gradient would pass through a read of the tensor.
  bool requiresGrad(const Tensor &tensor);

  Value read(const Tensor &tensor);
  Value read(const Tensor &tensor, at::ScalarType dtype);
  /// Also broadcasts.
  Value read(const Tensor &tensor, at::ScalarType dtype, at::IntArrayRef shape);
  void write(const Tensor &tensor, Value value);

  /// Refuses writes to the tensor's memory, which belongs to `owner`.
  void protect(const Tensor &tensor, std::string owner);
  /// Refuses writes to the tensor's memory, which `op` shares with another
  /// tensor in PyTorch but not here.
  void protectAlias(const Tensor &tensor, std::string op);
  void requireWritable(const Tensor &tensor) const;

  /// Makes `tensor` the base of its memory, unless that has one.
  void addBase(const Tensor &tensor) { memoryOf(tensor); }
  bool isBase(const Tensor &tensor) { return !viewOf(tensor); }
  /// Whether a step that detaches lies between the tensor and its base.
  bool isDetached(const Tensor &tensor);
  void addView(const Tensor &view, const Tensor &parent, ViewStep step);
  ViewStep detachingStep();
  /// Makes `target` another name for `source`, as `t_` and `resize_` need.
  void rebind(const Tensor &target, const Tensor &source);
  /// The step to a view whose elements lie at these row-major positions of its
  /// parent. It serves any view, but hides the view's structure.
  ViewStep stepByPositions(const std::function<Tensor()> &positions);

  Value gather(Value table, Value ids);
  /// `table` with `rows` in the places that the constant vector `ids` names.
  Value putRows(Value table, const Tensor &ids, Value rows);

  mlir::func::FuncOp function;
  TensorBuilder b;
  Gradients gradients{b};
  /// How many hpc.random ops there are.
  int64_t randomStreams = 0;
  /// For each result of a log_softmax, its operand and dimension.
  llvm::DenseMap<Value, std::pair<Value, int64_t>> logitsOf;
  /// For the indices that a topk gives, the length of its rows.
  llvm::DenseMap<Value, int64_t> placesChosenFrom;

private:
  struct Memory {
    Tensor base;
    /// Null while the memory is constant, or not yet built.
    Value value;
    std::function<Value()> build;
    std::string owner;
    std::string aliasingOp;
    int64_t version = 0;
  };
  struct View {
    /// Null for a view of the base.
    std::shared_ptr<View> parent;
    ViewStep step;
    mlir::Location location;
    Value cached;
    int64_t cachedVersion = -1;
  };

  Memory &memoryOf(const Tensor &tensor);
  [[nodiscard]] const Memory *findMemory(const Tensor &tensor) const;
  std::shared_ptr<View> viewOf(const Tensor &tensor);
  Value readView(Memory &memory, View *view);
  Value emitConstant(const Tensor &tensor);

  std::unordered_map<const c10::StorageImpl *, Memory> memories;
  /// Holding the tensors keeps their addresses from being reused.
  std::unordered_map<const c10::TensorImpl *,
                     std::pair<Tensor, std::shared_ptr<View>>>
      views;
};

/// Null if the dialect has no such type.
mlir::Type elementTypeOf(mlir::MLIRContext &context, at::ScalarType dtype);

/// A constant, cut to size 1 in each dimension along which it only repeats.
Tensor withoutRepeats(const Tensor &constant);

inline llvm::ArrayRef<int64_t> sizesOf(const Tensor &tensor) {
  return {tensor.sizes().data(), tensor.sizes().size()};
}

} // namespace hpc::importer
