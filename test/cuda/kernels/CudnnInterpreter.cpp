#include "test/cuda/kernels/CudnnInterpreter.h"

#include "runtime/support/Elements.h"

#include <array>
#include <cmath>

namespace hpc::test {
namespace {

using Index = std::array<int64_t, 4>;

Index fourOf(const CudnnDescriptor &tensor, CudnnDescriptor::Name name) {
  std::vector<int64_t> list = tensor.all<int64_t>(name);
  require(list.size() == 4, "a tensor has not four dimensions");
  return {list[0], list[1], list[2], list[3]};
}

template <typename Visit>
void forEachIndex(const Index &dims, Visit visit) {
  for (int64_t b = 0; b < dims[0]; ++b)
    for (int64_t h = 0; h < dims[1]; ++h)
      for (int64_t i = 0; i < dims[2]; ++i)
        for (int64_t j = 0; j < dims[3]; ++j)
          visit(Index{b, h, i, j});
}

/// A tensor's values, where its strides put them.
struct Array {
  explicit Array(const CudnnDescriptor &tensor)
      : dims(fourOf(tensor, CUDNN_ATTR_TENSOR_DIMENSIONS)),
        strides(fourOf(tensor, CUDNN_ATTR_TENSOR_STRIDES)),
        values(offset({dims[0] - 1, dims[1] - 1, dims[2] - 1, dims[3] - 1}) +
               1) {}

  /// A dimension of one is broadcast.
  [[nodiscard]] int64_t offset(const Index &index) const {
    int64_t sum = 0;
    for (int dim = 0; dim < 4; ++dim)
      sum += dims[dim] == 1 ? 0 : index[dim] * strides[dim];
    return sum;
  }
  float &operator[](const Index &index) { return values.at(offset(index)); }

  Index dims, strides;
  std::vector<float> values;
};

float applyPointwise(cudnnPointwiseMode_t mode, float x, float b, float t) {
  switch (mode) {
  case CUDNN_POINTWISE_ADD:
    return x + b;
  case CUDNN_POINTWISE_SUB:
    return x - b;
  case CUDNN_POINTWISE_MUL:
    return x * b;
  case CUDNN_POINTWISE_DIV:
    return x / b;
  case CUDNN_POINTWISE_EXP:
    return std::exp(x);
  case CUDNN_POINTWISE_LOG:
    return std::log(x);
  case CUDNN_POINTWISE_CMP_GE:
    return x >= b ? 1 : 0;
  case CUDNN_POINTWISE_BINARY_SELECT:
    return t != 0 ? x : b;
  default:
    throw std::runtime_error("an unknown pointwise mode");
  }
}

class Interpreter {
public:
  Interpreter(const CudnnDescriptor &pack, float distortion)
      : distortion(distortion) {
    auto pointers = pack.all<void *>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    for (int64_t id : pack.all<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS))
      addresses.emplace(id, pointers.at(addresses.size()));
  }

  void run(const CudnnDescriptor &operation) {
    if (operation.type == CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR)
      matmul(operation);
    else if (operation.type == CUDNN_BACKEND_OPERATION_REDUCTION_DESCRIPTOR)
      reduce(operation);
    else if (operation.type == CUDNN_BACKEND_OPERATION_RESHAPE_DESCRIPTOR)
      reshape(operation);
    else
      pointwise(operation);
  }

private:
  void matmul(const CudnnDescriptor &op) {
    Array &a = read(op.child(CUDNN_ATTR_OPERATION_MATMUL_ADESC));
    Array &b = read(op.child(CUDNN_ATTR_OPERATION_MATMUL_BDESC));
    write(op.child(CUDNN_ATTR_OPERATION_MATMUL_CDESC), [&](Array &c) {
      require(a.dims[3] == b.dims[2] &&
                  c.dims == Index{a.dims[0], a.dims[1], a.dims[2], b.dims[3]},
              "a matmul's shapes do not fit");
      int64_t group = a.dims[1] / b.dims[1];
      forEachIndex(c.dims, [&](Index at) {
        const float *left = &a[{at[0], at[1], at[2], 0}];
        const float *right = &b[{at[0], at[1] / group, 0, at[3]}];
        float sum = 0;
        for (int64_t k = 0; k < a.dims[3]; ++k)
          sum += left[k * a.strides[3]] * right[k * b.strides[2]];
        c[at] = sum;
      });
    });
  }

  /// Neighbouring heads are reduced into one.
  void reduce(const CudnnDescriptor &op) {
    bool isMax =
        op.child(CUDNN_ATTR_OPERATION_REDUCTION_DESC)
            .one<cudnnReduceTensorOp_t>(CUDNN_ATTR_REDUCTION_OPERATOR) ==
        CUDNN_REDUCE_TENSOR_MAX;
    Array &x = read(op.child(CUDNN_ATTR_OPERATION_REDUCTION_XDESC));
    write(op.child(CUDNN_ATTR_OPERATION_REDUCTION_YDESC), [&](Array &y) {
      y.values.assign(y.values.size(), isMax ? -INFINITY : 0);
      int64_t group = x.dims[1] / y.dims[1];
      forEachIndex(x.dims, [&](Index at) {
        float &total = y[{at[0], at[1] / group, at[2], at[3]}];
        total = isMax ? std::max(total, x[at]) : total + x[at];
      });
    });
  }

  /// Another view of the same memory.
  void reshape(const CudnnDescriptor &op) {
    Array &x = read(op.child(CUDNN_ATTR_OPERATION_RESHAPE_XDESC));
    write(op.child(CUDNN_ATTR_OPERATION_RESHAPE_YDESC),
          [&](Array &y) { y.values = x.values; });
  }

  void pointwise(const CudnnDescriptor &op) {
    const CudnnDescriptor &settings =
        op.child(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR);
    auto mode = settings.one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
    Array &x = read(op.child(CUDNN_ATTR_OPERATION_POINTWISE_XDESC));
    auto optional = [&](CudnnDescriptor::Name name) -> Array & {
      return op.attributes.contains(name) ? read(op.child(name)) : x;
    };
    Array &b = optional(CUDNN_ATTR_OPERATION_POINTWISE_BDESC);
    Array &t = optional(CUDNN_ATTR_OPERATION_POINTWISE_TDESC);
    int64_t axis = mode == CUDNN_POINTWISE_GEN_INDEX
                       ? settings.one<int64_t>(CUDNN_ATTR_POINTWISE_AXIS)
                       : -1;
    write(op.child(CUDNN_ATTR_OPERATION_POINTWISE_YDESC), [&](Array &y) {
      forEachIndex(y.dims, [&](Index at) {
        y[at] =
            axis >= 0 ? at[axis] : applyPointwise(mode, x[at], b[at], t[at]);
      });
    });
  }

  static int64_t idOf(const CudnnDescriptor &tensor) {
    return tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID);
  }
  static bool isBf16(const CudnnDescriptor &tensor) {
    return tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) ==
           CUDNN_DATA_BFLOAT16;
  }

  void *addressOf(const CudnnDescriptor &tensor) {
    require(addresses.contains(idOf(tensor)), "a tensor has no address");
    void *address = addresses[idOf(tensor)];
    require(tensor.one<bool>(CUDNN_ATTR_TENSOR_IS_BY_VALUE) ||
                reinterpret_cast<uintptr_t>(address) %
                        tensor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) ==
                    0,
            "a tensor is misaligned");
    return address;
  }

  Array &read(const CudnnDescriptor &tensor) {
    auto [entry, isNew] = arrays.try_emplace(idOf(tensor), tensor);
    Array &array = entry->second;
    if (isNew) {
      void *from = addressOf(tensor);
      bool isNarrow = isBf16(tensor);
      for (size_t i = 0; i < array.values.size(); ++i)
        array.values[i] =
            isNarrow ? element::widen(static_cast<element::BFloat16 *>(from)[i])
                     : static_cast<float *>(from)[i];
    }
    return array;
  }

  /// The type of a virtual tensor is only a hint, so it is not rounded.
  template <typename Fill>
  void write(const CudnnDescriptor &tensor, Fill fill) {
    auto [entry, isNew] = arrays.try_emplace(idOf(tensor), tensor);
    require(isNew, "a tensor is written twice, or after it is read");
    Array &array = entry->second;
    fill(array);
    if (tensor.one<bool>(CUDNN_ATTR_TENSOR_IS_VIRTUAL))
      return;
    void *to = addressOf(tensor);
    bool isNarrow = isBf16(tensor);
    forEachIndex(array.dims, [&](Index at) {
      float value = array[at] * distortion;
      if (isNarrow)
        static_cast<element::BFloat16 *>(to)[array.offset(at)] =
            element::narrow<element::BFloat16>(value);
      else
        static_cast<float *>(to)[array.offset(at)] = value;
    });
  }

  float distortion;
  std::map<int64_t, void *> addresses;
  std::map<int64_t, Array> arrays;
};

} // namespace

void interpretGraph(const CudnnDescriptor &graph,
                    const CudnnDescriptor &variantPack, float distortion) {
  Interpreter interpreter(variantPack, distortion);
  for (const auto *operation :
       graph.all<CudnnDescriptor *>(CUDNN_ATTR_OPERATIONGRAPH_OPS))
    interpreter.run(*operation);
}

} // namespace hpc::test
