#include "runtime/cuda/BlasLt.h"

#include "runtime/cuda/Libraries.h"
#include "runtime/cuda/Symbols.h"
#include "runtime/support/DType.h"
#include "runtime/support/Error.h"

#include <cublasLt.h>

#include <map>

#define HPC_BLAS_FUNCTIONS(X)                                                  \
  X(cublasLtCreate)                                                            \
  X(cublasLtDestroy)                                                           \
  X(cublasLtGetStatusName)                                                     \
  X(cublasLtMatmul)                                                            \
  X(cublasLtMatmulAlgoGetHeuristic)                                            \
  X(cublasLtMatmulDescCreate)                                                  \
  X(cublasLtMatmulDescDestroy)                                                 \
  X(cublasLtMatmulDescSetAttribute)                                            \
  X(cublasLtMatmulPreferenceCreate)                                            \
  X(cublasLtMatmulPreferenceDestroy)                                           \
  X(cublasLtMatmulPreferenceSetAttribute)                                      \
  X(cublasLtMatrixLayoutCreate)                                                \
  X(cublasLtMatrixLayoutDestroy)                                               \
  X(cublasLtMatrixLayoutSetAttribute)

namespace hpc::cuda {
namespace {

/// What NVIDIA recommends for sm_90; older GPUs use less.
constexpr uint64_t maxWorkspaceBytes = uint64_t{32} << 20;

template <typename Handle>
using BlasOwned =
    std::unique_ptr<std::remove_pointer_t<Handle>, cublasStatus_t (*)(Handle)>;

struct BlasApi {
  BlasApi() {
    std::string name = fmt::format("libcublasLt.so.{}", CUBLAS_VER_MAJOR);
    void *library = openLibrary(name);
#define HPC_FIND(function)                                                     \
  if (!findFunction(library, HPC_SYMBOL_NAME(function), function))             \
    throw Error("{} lacks {}; install a newer one", name, #function);
    HPC_BLAS_FUNCTIONS(HPC_FIND)
#undef HPC_FIND
  }

  void check(cublasStatus_t status) const {
    if (status != CUBLAS_STATUS_SUCCESS)
      throw Error("cuBLASLt failed with {}{}", cublasLtGetStatusName(status),
                  status == CUBLAS_STATUS_ALLOC_FAILED
                      ? ": too little GPU memory is left"
                      : "");
  }

  template <typename Handle, typename Create, typename... Arguments>
  BlasOwned<Handle> own(Create create, cublasStatus_t (*destroy)(Handle),
                        Arguments... arguments) const {
    Handle handle = nullptr;
    check(create(&handle, arguments...));
    return {handle, destroy};
  }

  /// `Value` must be just the type that the attribute is documented with.
  template <typename Value, typename Set, typename Owner, typename Attribute>
  void set(Set setter, const Owner &owner, Attribute attribute,
           std::type_identity_t<Value> value) const {
    check(setter(owner.get(), attribute, &value, sizeof(value)));
  }

#define HPC_DECLARE(function) decltype(&::function) function = nullptr;
  HPC_BLAS_FUNCTIONS(HPC_DECLARE)
#undef HPC_DECLARE
};

class LtGemm final : public Gemm {
public:
  LtGemm(const BlasApi &api, cublasLtHandle_t handle, const GemmShape &shape)
      : api(api), handle(handle),
        // Unlike CUBLAS_COMPUTE_32F_FAST_TF32, it keeps all bits of f32 inputs.
        operation(api.own(api.cublasLtMatmulDescCreate,
                          api.cublasLtMatmulDescDestroy, CUBLAS_COMPUTE_32F,
                          CUDA_R_32F)),
        aLayout(layOut(shape.a, shape.m, shape.k, shape.batches)),
        bLayout(layOut(shape.b, shape.k, shape.n, shape.batches)),
        cLayout(layOut(shape.c, shape.m, shape.n, shape.batches)) {
    auto orient = [&](auto attribute, const GemmOperand &operand) {
      api.set<int32_t>(api.cublasLtMatmulDescSetAttribute, operation, attribute,
                       operand.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
    };
    orient(CUBLASLT_MATMUL_DESC_TRANSA, shape.a);
    orient(CUBLASLT_MATMUL_DESC_TRANSB, shape.b);
    chooseAlgorithm(shape);
  }

  [[nodiscard]] size_t workspaceBytes() const override {
    return choice.workspaceSize;
  }

  void enqueue(const void *a, const void *b, void *c, bool accumulate,
               void *workspace, CUstream_st *stream) const override {
    // With a beta of zero, c is not read.
    const float alpha = 1;
    const float beta = accumulate ? 1 : 0;
    api.check(api.cublasLtMatmul(
        handle, operation.get(), &alpha, a, aLayout.get(), b, bLayout.get(),
        &beta, c, cLayout.get(), c, cLayout.get(), &choice.algo,
        workspaceBytes() > 0 ? workspace : nullptr, workspaceBytes(), stream));
  }

private:
  [[nodiscard]] BlasOwned<cublasLtMatrixLayout_t>
  layOut(const GemmOperand &operand, int64_t rows, int64_t columns,
         int32_t batches) const {
    if (operand.transposed)
      std::swap(rows, columns);
    auto layout =
        api.own(api.cublasLtMatrixLayoutCreate, api.cublasLtMatrixLayoutDestroy,
                operand.dtype == fb::DType::BF16 ? CUDA_R_16BF : CUDA_R_32F,
                rows, columns, operand.leadingStride);
    api.set<int32_t>(api.cublasLtMatrixLayoutSetAttribute, layout,
                     CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batches);
    api.set<int64_t>(api.cublasLtMatrixLayoutSetAttribute, layout,
                     CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET,
                     operand.batchStride);
    return layout;
  }

  /// The heuristic's first choice, and no timing, so that reruns agree.
  void chooseAlgorithm(const GemmShape &shape) {
    auto preference = api.own(api.cublasLtMatmulPreferenceCreate,
                              api.cublasLtMatmulPreferenceDestroy);
    auto prefer = [&]<typename Value>(auto attribute, Value value) {
      api.set<Value>(api.cublasLtMatmulPreferenceSetAttribute, preference,
                     attribute, value);
    };
    prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, maxWorkspaceBytes);
    // The other schemes round the parts of a split sum to the output's type.
    prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
           uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, shape.a.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, shape.b.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, shape.c.alignment);
    prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, shape.c.alignment);
    int found = 0;
    cublasStatus_t status = api.cublasLtMatmulAlgoGetHeuristic(
        handle, operation.get(), aLayout.get(), bLayout.get(), cLayout.get(),
        cLayout.get(), preference.get(), 1, &choice, &found);
    if (status != CUBLAS_STATUS_SUCCESS || found == 0)
      throw Error("cuBLASLt has no kernel for {} matmuls of {}[{}, {}] and "
                  "[{}, {}] into {} ({}); try another --precision",
                  shape.batches, nameOf(shape.a.dtype), shape.n, shape.k,
                  shape.k, shape.m, nameOf(shape.c.dtype),
                  api.cublasLtGetStatusName(status));
  }

  const BlasApi &api;
  cublasLtHandle_t handle;
  BlasOwned<cublasLtMatmulDesc_t> operation;
  BlasOwned<cublasLtMatrixLayout_t> aLayout, bLayout, cLayout;
  cublasLtMatmulHeuristicResult_t choice{};
};

class LoadedBlasLt final : public BlasLt {
public:
  const Gemm &plan(const GemmShape &shape) override {
    return plans.try_emplace(shape, api, handle.get(), shape).first->second;
  }

private:
  BlasApi api;
  BlasOwned<cublasLtHandle_t> handle =
      api.own(api.cublasLtCreate, api.cublasLtDestroy);
  std::map<GemmShape, LtGemm> plans;
};

} // namespace

std::unique_ptr<BlasLt> loadBlasLt() {
  return std::make_unique<LoadedBlasLt>();
}

} // namespace hpc::cuda
