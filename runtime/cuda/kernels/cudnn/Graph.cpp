#include "runtime/cuda/kernels/cudnn/Graph.h"

#include "runtime/support/Error.h"
#include "runtime/support/Shape.h"

#include <algorithm>
#include <optional>

namespace hpc::cuda::cudnn {

Tensor transposed(Tensor tensor) {
  std::swap(tensor.dims[2], tensor.dims[3]);
  std::swap(tensor.strides[2], tensor.strides[3]);
  return tensor;
}

Tensor Graph::temporary(const Sizes &dims, cudnnDataType_t type) {
  return {nextId++, Storage::Virtual, type, dims, rowMajorStrides(dims)};
}

const Descriptor &Graph::describe(const Tensor &tensor) {
  auto [entry, isNew] =
      tensors.try_emplace(tensor.id, backend, CUDNN_BACKEND_TENSOR_DESCRIPTOR);
  if (isNew)
    entry->second
        .set(CUDNN_ATTR_TENSOR_DATA_TYPE, CUDNN_TYPE_DATA_TYPE, tensor.type)
        .set(CUDNN_ATTR_TENSOR_DIMENSIONS, CUDNN_TYPE_INT64, tensor.dims)
        .set(CUDNN_ATTR_TENSOR_STRIDES, CUDNN_TYPE_INT64, tensor.strides)
        .set(CUDNN_ATTR_TENSOR_UNIQUE_ID, CUDNN_TYPE_INT64, tensor.id)
        .set(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT, CUDNN_TYPE_INT64, int64_t{16})
        .set(CUDNN_ATTR_TENSOR_IS_VIRTUAL, CUDNN_TYPE_BOOLEAN,
             tensor.storage == Storage::Virtual)
        .set(CUDNN_ATTR_TENSOR_IS_BY_VALUE, CUDNN_TYPE_BOOLEAN,
             tensor.storage == Storage::ByValue)
        .finalize();
  return entry->second;
}

Tensor Graph::matmul(const Tensor &a, const Tensor &b, const Tensor &result) {
  Descriptor settings(backend, CUDNN_BACKEND_MATMUL_DESCRIPTOR);
  settings
      .set(CUDNN_ATTR_MATMUL_COMP_TYPE, CUDNN_TYPE_DATA_TYPE, CUDNN_DATA_FLOAT)
      .finalize();
  operations.emplace_back(backend, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_MATMUL_ADESC, describe(a))
      .set(CUDNN_ATTR_OPERATION_MATMUL_BDESC, describe(b))
      .set(CUDNN_ATTR_OPERATION_MATMUL_CDESC, describe(result))
      .set(CUDNN_ATTR_OPERATION_MATMUL_DESC, settings)
      .finalize();
  return result;
}

Tensor Graph::reduce(cudnnReduceTensorOp_t reduction, const Tensor &x,
                     const Tensor &result) {
  Descriptor settings(backend, CUDNN_BACKEND_REDUCTION_DESCRIPTOR);
  settings
      .set(CUDNN_ATTR_REDUCTION_COMP_TYPE, CUDNN_TYPE_DATA_TYPE,
           CUDNN_DATA_FLOAT)
      .set(CUDNN_ATTR_REDUCTION_OPERATOR, CUDNN_TYPE_REDUCTION_OPERATOR_TYPE,
           reduction)
      .finalize();
  operations.emplace_back(backend, CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_DESC, settings)
      .set(CUDNN_ATTR_OPERATION_REDUCTION_XDESC, describe(x))
      .set(CUDNN_ATTR_OPERATION_REDUCTION_YDESC, describe(result))
      .finalize();
  return result;
}

Tensor Graph::transpose(const Tensor &x, cudnnDataType_t type) {
  Tensor result =
      transposed({nextId++, Storage::Virtual, type, x.dims, x.strides});
  operations.emplace_back(backend, CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
      .set(CUDNN_ATTR_OPERATION_RESHAPE_XDESC, describe(x))
      .set(CUDNN_ATTR_OPERATION_RESHAPE_YDESC, describe(result))
      .finalize();
  return result;
}

Descriptor Graph::pointwiseSettings(cudnnPointwiseMode_t mode,
                                    cudnnDataType_t precision) {
  return Descriptor(backend, CUDNN_BACKEND_POINTWISE_DESCRIPTOR)
      .set(CUDNN_ATTR_POINTWISE_MODE, CUDNN_TYPE_POINTWISE_MODE, mode)
      .set(CUDNN_ATTR_POINTWISE_MATH_PREC, CUDNN_TYPE_DATA_TYPE, precision);
}

Tensor Graph::addPointwise(Descriptor settings,
                           const std::vector<Tensor> &inputs,
                           const Tensor &result) {
  constexpr std::array ports{CUDNN_ATTR_OPERATION_POINTWISE_XDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_BDESC,
                             CUDNN_ATTR_OPERATION_POINTWISE_TDESC};
  Descriptor &operation = operations.emplace_back(
      backend, CUDNN_BACKEND_OPERATION_POINTWISE_DESCRIPTOR);
  for (size_t i = 0; i < inputs.size(); ++i)
    operation.set(ports[i], describe(inputs[i]));
  operation
      .set(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR, settings.finalize())
      .set(CUDNN_ATTR_OPERATION_POINTWISE_YDESC, describe(result))
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA1, CUDNN_TYPE_FLOAT, 1.0F)
      .set(CUDNN_ATTR_OPERATION_POINTWISE_ALPHA2, CUDNN_TYPE_FLOAT, 1.0F)
      .finalize();
  return result;
}

Tensor Graph::pointwise(cudnnPointwiseMode_t mode,
                        const std::vector<Tensor> &inputs, const Tensor &result,
                        cudnnDataType_t precision) {
  return addPointwise(pointwiseSettings(mode, precision), inputs, result);
}

Tensor Graph::pointwise(cudnnPointwiseMode_t mode,
                        const std::vector<Tensor> &inputs) {
  return pointwise(mode, inputs, temporary(inputs[0].dims));
}

Tensor Graph::indices(const Tensor &x, int64_t axis) {
  return addPointwise(
      pointwiseSettings(CUDNN_POINTWISE_GEN_INDEX, CUDNN_DATA_FLOAT)
          .set(CUDNN_ATTR_POINTWISE_AXIS, CUDNN_TYPE_INT64, axis),
      {x}, temporary(x.dims, CUDNN_DATA_INT32));
}

static bool repeatsItsBits(const Descriptor &configuration) {
  auto notes =
      configuration
          .getDescriptors(CUDNN_ATTR_ENGINECFG_ENGINE,
                          CUDNN_BACKEND_ENGINE_DESCRIPTOR, 1)
          .at(0)
          .get<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE,
                                            CUDNN_TYPE_NUMERICAL_NOTE,
                                            CUDNN_NUMERICAL_NOTE_TYPE_COUNT);
  return std::ranges::count(notes, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC) == 0;
}

Plan Graph::plan(int64_t mostWorkspaceBytes) {
  constexpr int64_t mostEngines = 16;
  Descriptor graph(backend, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR);
  graph.set(CUDNN_ATTR_OPERATIONGRAPH_OPS, operations)
      .set(CUDNN_ATTR_OPERATIONGRAPH_HANDLE, CUDNN_TYPE_HANDLE,
           backend.handle())
      .finalize();
  Descriptor heuristics(backend, CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR);
  heuristics.set(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH, graph)
      .set(CUDNN_ATTR_ENGINEHEUR_MODE, CUDNN_TYPE_HEUR_MODE, CUDNN_HEUR_MODE_A)
      .finalize();

  std::string obstacle = "it has no deterministic engine";
  std::optional<Plan> smallest;
  for (const Descriptor &configuration : heuristics.getDescriptors(
           CUDNN_ATTR_ENGINEHEUR_RESULTS, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
           mostEngines)) {
    // A proposal need not build.
    try {
      if (!repeatsItsBits(configuration))
        continue;
      Descriptor plan(backend, CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR);
      plan.set(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG, configuration)
          .set(CUDNN_ATTR_EXECUTION_PLAN_HANDLE, CUDNN_TYPE_HANDLE,
               backend.handle())
          .finalize();
      int64_t bytes =
          plan.get<int64_t>(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE,
                            CUDNN_TYPE_INT64, 1)
              .at(0);
      if (bytes <= mostWorkspaceBytes)
        return {plan, bytes};
      if (!smallest || bytes < smallest->workspaceBytes)
        smallest = Plan{plan, bytes};
    } catch (const Error &error) {
      obstacle = error.what();
    }
  }
  if (!smallest)
    throw Error("{}", obstacle);
  return *smallest;
}

} // namespace hpc::cuda::cudnn
