// Stands in for libcudnn.so.9. It knows nothing of attention: it works out the
// graph that it is given, one operation at a time, on host memory.
//
// It offers two engines. The first is not deterministic, and refuses to run.
#include "test/cuda/kernels/CudnnInterpreter.h"

#include "test/cuda/kernels/CudnnDouble.h"

#include <cstdio>

using hpc::test::CudnnDescriptor;
using hpc::test::CudnnFault;

extern "C" {
hpc::test::CudnnDoubleState cudnnDoubleState;
}

namespace {

constexpr int64_t doubleWorkspaceBytes = 1024;

CudnnDescriptor &descriptorOf(cudnnBackendDescriptor_t raw) {
  return *static_cast<CudnnDescriptor *>(raw);
}

size_t sizeOfElement(cudnnBackendAttributeType_t type) {
  switch (type) {
  case CUDNN_TYPE_BOOLEAN:
    return 1;
  case CUDNN_TYPE_INT64:
  case CUDNN_TYPE_HANDLE:
  case CUDNN_TYPE_VOID_PTR:
  case CUDNN_TYPE_BACKEND_DESCRIPTOR:
    return 8;
  default:
    return 4;
  }
}

template <typename Body>
cudnnStatus_t reporting(Body body) {
  try {
    body();
    return CUDNN_STATUS_SUCCESS;
  } catch (const std::exception &error) {
    std::fprintf(stderr, "the cuDNN double: %s\n", error.what());
    return CUDNN_STATUS_BAD_PARAM;
  }
}

int64_t answer(const CudnnDescriptor &asked, cudnnBackendAttributeName_t name,
               void *elements) {
  auto given = [&](int i) -> CudnnDescriptor & {
    return *static_cast<CudnnDescriptor **>(elements)[i];
  };
  CudnnFault fault = cudnnDoubleState.fault;
  switch (name) {
  case CUDNN_ATTR_ENGINEHEUR_RESULTS:
    for (int i = 0; i < 2; ++i) {
      given(i).graph = &asked.child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
      given(i).isDeterministic = i == 1;
      given(i).isFinal = true;
    }
    return fault == CudnnFault::NoEngine ? 1 : 2;
  case CUDNN_ATTR_ENGINECFG_ENGINE:
    given(0).isDeterministic = asked.isDeterministic;
    given(0).isFinal = true;
    return 1;
  case CUDNN_ATTR_ENGINE_NUMERICAL_NOTE:
    *static_cast<cudnnBackendNumericalNote_t *>(elements) =
        asked.isDeterministic ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE
                              : CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC;
    return 1;
  case CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE:
    *static_cast<int64_t *>(elements) = fault == CudnnFault::HugeWorkspace
                                            ? int64_t{1} << 35
                                            : doubleWorkspaceBytes;
    if (cudnnDoubleState.largeWorkspaceBytes &&
        cudnnDoubleState.plans++ % 2 == 0)
      *static_cast<int64_t *>(elements) = cudnnDoubleState.largeWorkspaceBytes;
    return 1;
  default:
    throw std::runtime_error("an unknown attribute is read");
  }
}

} // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }
const char *cudnnGetErrorString(cudnnStatus_t) { return "a failure"; }

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(&cudnnDoubleState);
  return cudnnDoubleState.fault == CudnnFault::NoHandle
             ? CUDNN_STATUS_NOT_INITIALIZED
             : CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnDestroy(cudnnHandle_t) { return CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t, cudaStream_t) {
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                             cudnnBackendDescriptor_t *descriptor) {
  *descriptor = new CudnnDescriptor{descriptorType};
  ++cudnnDoubleState.descriptors;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) {
  delete &descriptorOf(descriptor);
  --cudnnDoubleState.descriptors;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                         cudnnBackendAttributeName_t attributeName,
                         cudnnBackendAttributeType_t attributeType,
                         int64_t elementCount, const void *arrayOfElements) {
  return reporting([&] {
    CudnnDescriptor &target = descriptorOf(descriptor);
    hpc::test::require(!target.isFinal, "a final descriptor is changed");
    const auto *bytes = static_cast<const std::byte *>(arrayOfElements);
    target.attributes[attributeName].assign(
        bytes, bytes + elementCount * sizeOfElement(attributeType));
    if (attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR)
      for (const auto *used : target.all<CudnnDescriptor *>(attributeName))
        hpc::test::require(used->isFinal, "a used descriptor is not final");
  });
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor) {
  descriptorOf(descriptor).isFinal = true;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t
cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                         cudnnBackendAttributeName_t attributeName,
                         cudnnBackendAttributeType_t, int64_t,
                         int64_t *elementCount, void *arrayOfElements) {
  return reporting([&] {
    hpc::test::require(descriptorOf(descriptor).isFinal,
                       "a descriptor is read before it is final");
    *elementCount =
        answer(descriptorOf(descriptor), attributeName, arrayOfElements);
  });
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t,
                                  cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack) {
  return reporting([&] {
    const CudnnDescriptor &pack = descriptorOf(variantPack);
    const CudnnDescriptor &engine =
        descriptorOf(executionPlan)
            .child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG);
    hpc::test::require(engine.isDeterministic, "the wrong engine is run");
    std::memset(pack.one<void *>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE), 0xFF,
                doubleWorkspaceBytes);
    int runs = ++cudnnDoubleState.runs;
    float error = cudnnDoubleState.fault == CudnnFault::WrongResults ? 0.03F
                  : cudnnDoubleState.fault == CudnnFault::ChangingBits
                      ? 1e-4F * (runs % 2)
                      : 0;
    hpc::test::interpretGraph(*engine.graph, pack, 1 + error);
  });
}
