// A double of cuBLASLt. Its one algorithm needs all the alignment that the
// caller has promised, and some workspace if it may have any.
#include "test/cuda/doubles/Machine.h"

#include <cublasLt.h>

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

namespace hpc::doubles {
namespace {

struct Layout {
  cudaDataType type;
  int64_t rows, columns, leading;
  int32_t batches = 1;
  int64_t batchStride = 0;

  [[nodiscard]] size_t width() const { return type == CUDA_R_32F ? 4 : 2; }
  [[nodiscard]] int64_t matrixExtent() const {
    return (columns - 1) * leading + rows;
  }
  [[nodiscard]] size_t bytes() const {
    return ((batches - 1) * batchStride + matrixExtent()) * width();
  }
};

struct Product {
  int32_t transposeA = CUBLAS_OP_N;
  int32_t transposeB = CUBLAS_OP_N;
};

struct Preference {
  uint64_t workspaceBytes = 0;
  uint32_t reductions = CUBLASLT_REDUCTION_SCHEME_MASK;
  std::array<uint32_t, 4> alignments = {256, 256, 256, 256};
};
static_assert(sizeof(Preference) <= sizeof(cublasLtMatmulAlgo_t));

template <typename Type, typename Handle>
Type &behind(Handle handle) {
  return *reinterpret_cast<Type *>(handle);
}

template <typename Type, typename Handle>
cublasStatus_t create(Handle *handle, Type value) {
  *handle = reinterpret_cast<Handle>(new Type(value));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Type, typename Handle>
cublasStatus_t destroy(Handle handle) {
  delete &behind<Type>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

template <typename Type>
cublasStatus_t assign(Type &attribute, const void *value, size_t bytes) {
  require(bytes == sizeof(Type), "an attribute has the wrong size");
  std::memcpy(&attribute, value, bytes);
  return CUBLAS_STATUS_SUCCESS;
}

/// A matrix after its transposition.
struct Operand {
  [[nodiscard]] int64_t rows() const {
    return transposed ? layout.columns : layout.rows;
  }
  [[nodiscard]] int64_t columns() const {
    return transposed ? layout.rows : layout.columns;
  }
  [[nodiscard]] char *at(int64_t batch, int64_t row, int64_t column) const {
    if (transposed)
      std::swap(row, column);
    return static_cast<char *>(const_cast<void *>(data)) +
           (batch * layout.batchStride + column * layout.leading + row) *
               layout.width();
  }
  /// A bf16 is the upper half of an f32.
  [[nodiscard]] float load(int64_t batch, int64_t row, int64_t column) const {
    const char *element = at(batch, row, column);
    if (layout.type == CUDA_R_32F)
      return *reinterpret_cast<const float *>(element);
    return std::bit_cast<float>(
        uint32_t{*reinterpret_cast<const uint16_t *>(element)} << 16);
  }
  void store(int64_t batch, int64_t row, int64_t column, float value) const {
    auto bits = std::bit_cast<uint32_t>(value);
    char *element = at(batch, row, column);
    if (layout.type == CUDA_R_32F)
      *reinterpret_cast<float *>(element) = value;
    else
      *reinterpret_cast<uint16_t *>(element) =
          std::isnan(value) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  }
  [[nodiscard]] Range range() const { return {data, layout.bytes()}; }

  Layout layout;
  bool transposed = false;
  const void *data = nullptr;
};

using Operands = std::array<Operand, 4>;

Operands checkedOperands(cublasLtMatmulDesc_t descriptor,
                         std::array<cublasLtMatrixLayout_t, 4> layouts) {
  const auto &product = behind<Product>(descriptor);
  Operands operands;
  auto &[a, b, c, d] = operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    const Layout &layout = operands[i].layout = behind<Layout>(layouts[i]);
    require(layout.rows > 0 && layout.columns > 0 &&
                layout.leading >= layout.rows &&
                std::max(layout.leading, layout.columns) <= INT32_MAX,
            "a matrix is empty or too large, or its columns overlap");
    require(layout.batches >= 1 && layout.batches == a.layout.batches,
            "the operands' batches differ");
  }
  a.transposed = product.transposeA == CUBLAS_OP_T;
  b.transposed = product.transposeB == CUBLAS_OP_T;
  require(a.columns() == b.rows() && a.rows() == d.rows() &&
              b.columns() == d.columns() && c.rows() == d.rows() &&
              c.columns() == d.columns(),
          "a matmul's shapes do not fit together");
  require(a.layout.type == b.layout.type && c.layout.type == d.layout.type &&
              (d.layout.type == a.layout.type || d.layout.type == CUDA_R_32F),
          "cuBLASLt has no matmul of these types");
  require(d.layout.batches == 1 ||
              d.layout.batchStride >= d.layout.matrixExtent(),
          "the results of a batch overlap");
  return operands;
}

void multiply(const Operands &operands, float alpha, float beta) {
  const auto &[a, b, c, d] = operands;
  int64_t rows = d.rows();
  int64_t depth = a.columns();
  std::vector<float> left(rows * depth);
  for (int64_t batch = 0; batch < d.layout.batches; ++batch) {
    for (int64_t i = 0; i < rows * depth; ++i)
      left[i] = a.load(batch, i % rows, i / rows);
    for (int64_t column = 0; column < d.columns(); ++column) {
      std::vector<float> sums(rows);
      for (int64_t k = 0; k < depth; ++k) {
        float right = b.load(batch, k, column);
        for (int64_t row = 0; row < rows; ++row)
          sums[row] += left[k * rows + row] * right;
      }
      for (int64_t row = 0; row < rows; ++row)
        d.store(batch, row, column,
                alpha * sums[row] +
                    (beta == 0 ? 0 : beta * c.load(batch, row, column)));
    }
  }
}

bool isAligned(const void *data, size_t bytes) {
  return reinterpret_cast<uintptr_t>(data) % bytes == 0;
}

} // namespace
} // namespace hpc::doubles

using namespace hpc::doubles;

// The parameters have the names that cublasLt.h gives them.
// NOLINTBEGIN(readability-identifier-naming)

const char *cublasLtGetStatusName(cublasStatus_t status) { return "a status"; }

cublasStatus_t cublasLtCreate(cublasLtHandle_t *lightHandle) {
  return create(lightHandle, currentDevice());
}

cublasStatus_t cublasLtDestroy(cublasLtHandle_t lightHandle) {
  return destroy<int>(lightHandle);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t *matLayout,
                                          cudaDataType type, uint64_t rows,
                                          uint64_t cols, int64_t ld) {
  require(type == CUDA_R_32F || type == CUDA_R_16BF, "a type is unknown");
  return create(matLayout, Layout{type, static_cast<int64_t>(rows),
                                  static_cast<int64_t>(cols), ld});
}

cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t matLayout) {
  return destroy<Layout>(matLayout);
}

cublasStatus_t
cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t matLayout,
                                 cublasLtMatrixLayoutAttribute_t attr,
                                 const void *buf, size_t sizeInBytes) {
  auto &layout = behind<Layout>(matLayout);
  if (attr == CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT)
    return assign(layout.batches, buf, sizeInBytes);
  require(attr == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
          "a layout's attribute is unknown");
  return assign(layout.batchStride, buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t *matmulDesc,
                                        cublasComputeType_t computeType,
                                        cudaDataType_t scaleType) {
  require(computeType == CUBLAS_COMPUTE_32F && scaleType == CUDA_R_32F,
          "a matmul does not compute in true f32");
  return create(matmulDesc, Product());
}

cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t matmulDesc) {
  return destroy<Product>(matmulDesc);
}

cublasStatus_t
cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t matmulDesc,
                               cublasLtMatmulDescAttributes_t attr,
                               const void *buf, size_t sizeInBytes) {
  auto &product = behind<Product>(matmulDesc);
  if (attr == CUBLASLT_MATMUL_DESC_TRANSA)
    return assign(product.transposeA, buf, sizeInBytes);
  require(attr == CUBLASLT_MATMUL_DESC_TRANSB,
          "a matmul's attribute is unknown");
  return assign(product.transposeB, buf, sizeInBytes);
}

cublasStatus_t
cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t *pref) {
  return create(pref, Preference());
}

cublasStatus_t
cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t pref) {
  return destroy<Preference>(pref);
}

cublasStatus_t
cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t pref,
                                     cublasLtMatmulPreferenceAttributes_t attr,
                                     const void *buf, size_t sizeInBytes) {
  auto &preference = behind<Preference>(pref);
  if (attr == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES)
    return assign(preference.workspaceBytes, buf, sizeInBytes);
  if (attr == CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK)
    return assign(preference.reductions, buf, sizeInBytes);
  return assign(preference.alignments.at(
                    attr - CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES),
                buf, sizeInBytes);
}

cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t operationDesc,
    cublasLtMatrixLayout_t Adesc, cublasLtMatrixLayout_t Bdesc,
    cublasLtMatrixLayout_t Cdesc, cublasLtMatrixLayout_t Ddesc,
    cublasLtMatmulPreference_t preference, int requestedAlgoCount,
    cublasLtMatmulHeuristicResult_t heuristicResultsArray[],
    int *returnAlgoCount) {
  checkedOperands(operationDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  Preference needs = behind<Preference>(preference);
  require((needs.reductions & ~CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE) == 0,
          "a matmul may round the parts of its sums");
  needs.workspaceBytes = std::min<uint64_t>(needs.workspaceBytes, 1000);
  heuristicResultsArray[0] = {.workspaceSize = needs.workspaceBytes};
  std::memcpy(heuristicResultsArray[0].algo.data, &needs, sizeof(needs));
  *returnAlgoCount = 1;
  return CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t
cublasLtMatmul(cublasLtHandle_t lightHandle, cublasLtMatmulDesc_t computeDesc,
               const void *alpha, const void *A, cublasLtMatrixLayout_t Adesc,
               const void *B, cublasLtMatrixLayout_t Bdesc, const void *beta,
               const void *C, cublasLtMatrixLayout_t Cdesc, void *D,
               cublasLtMatrixLayout_t Ddesc, const cublasLtMatmulAlgo_t *algo,
               void *workspace, size_t workspaceSizeInBytes,
               cudaStream_t stream) {
  Operands operands =
      checkedOperands(computeDesc, {Adesc, Bdesc, Cdesc, Ddesc});
  Preference needs;
  std::memcpy(static_cast<void *>(&needs), algo->data, sizeof(needs));
  std::array<const void *, 4> addresses = {A, B, C, D};
  for (size_t i = 0; i < operands.size(); ++i) {
    const Layout &layout = operands[i].layout;
    operands[i].data = addresses[i];
    size_t alignment = std::max<size_t>(needs.alignments[i], layout.width());
    require(isAligned(addresses[i], alignment) &&
                layout.batchStride * layout.width() % alignment == 0,
            "a matrix is less aligned than its algorithm was promised");
    require(isDeviceMemory(operands[i].range()),
            "a matrix leaves its allocation of device memory");
  }
  require(C != D || Cdesc == Ddesc, "C and D are one, with two layouts");
  require(workspaceSizeInBytes >= needs.workspaceBytes &&
              isAligned(workspace, 256),
          "a matmul's workspace is too small, or misaligned");
  enqueue(stream, {"a matmul",
                   {operands[0].range(), operands[1].range()},
                   {operands[3].range(), {workspace, workspaceSizeInBytes}},
                   [=, scale = *static_cast<const float *>(alpha),
                    kept = *static_cast<const float *>(beta)] {
                     std::fill_n(static_cast<char *>(workspace),
                                 workspaceSizeInBytes, -1);
                     multiply(operands, scale, kept);
                     return true;
                   }});
  return CUBLAS_STATUS_SUCCESS;
}

// NOLINTEND(readability-identifier-naming)
