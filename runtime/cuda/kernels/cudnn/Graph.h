// Builds a graph of cuDNN operations, and a plan that runs it.
#pragma once

#include "runtime/cuda/kernels/cudnn/Backend.h"

#include <map>

namespace hpc::cuda::cudnn {

using Sizes = std::vector<int64_t>;

enum class Storage : uint8_t { Virtual, Device, ByValue };

struct Tensor {
  int64_t id;
  Storage storage;
  cudnnDataType_t type;
  Sizes dims, strides;
};

/// Swaps the last two of four dimensions.
Tensor transposed(Tensor tensor);

struct Plan {
  Descriptor descriptor;
  int64_t workspaceBytes;
};

/// Each operation returns the `result` that it is given. All work in f32,
/// unless they are told otherwise.
class Graph {
public:
  /// Ids below `firstFreeId` are the caller's to give.
  Graph(const Backend &backend, int64_t firstFreeId)
      : backend(backend), nextId(firstFreeId) {}

  /// A contiguous virtual tensor.
  Tensor temporary(const Sizes &dims, cudnnDataType_t type = CUDNN_DATA_FLOAT);

  Tensor matmul(const Tensor &a, const Tensor &b, const Tensor &result);
  Tensor reduce(cudnnReduceTensorOp_t reduction, const Tensor &x,
                const Tensor &result);
  /// A virtual transposed view, of another type.
  Tensor transpose(const Tensor &x, cudnnDataType_t type);

  Tensor pointwise(cudnnPointwiseMode_t mode, const std::vector<Tensor> &inputs,
                   const Tensor &result,
                   cudnnDataType_t precision = CUDNN_DATA_FLOAT);
  /// Into a temporary of the first input's shape.
  Tensor pointwise(cudnnPointwiseMode_t mode,
                   const std::vector<Tensor> &inputs);
  /// Each element's index along `axis`.
  Tensor indices(const Tensor &x, int64_t axis);

  /// The first engine that cuDNN proposes which repeats its bits and needs at
  /// most so much workspace, or else the least. Throws if none repeats its
  /// bits.
  Plan plan(int64_t mostWorkspaceBytes);

private:
  const Descriptor &describe(const Tensor &tensor);
  Descriptor pointwiseSettings(cudnnPointwiseMode_t mode,
                               cudnnDataType_t precision);
  Tensor addPointwise(Descriptor settings, const std::vector<Tensor> &inputs,
                      const Tensor &result);

  const Backend &backend;
  int64_t nextId;
  std::map<int64_t, Descriptor> tensors;
  std::vector<Descriptor> operations;
};

} // namespace hpc::cuda::cudnn
