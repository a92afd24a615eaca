#include "runtime/cuda/kernels/cudnn/Backend.h"

#include "runtime/cuda/Libraries.h"
#include "runtime/support/Error.h"

#include <algorithm>
#include <dlfcn.h>

namespace hpc::cuda::cudnn {

static void *findFunction(void *library, const char *name) {
  void *function = dlsym(library, name);
  if (!function)
    throw Error("it has no function {}", name);
  return function;
}

#define HPC_FIND_CUDNN(function)                                               \
  reinterpret_cast<decltype(&function)>(findFunction(library, #function))

std::unique_ptr<Backend> Backend::open(CUstream_st *stream) {
  void *library = tryOpenLibrary("libcudnn.so.9");
  return library ? std::make_unique<Backend>(library, stream) : nullptr;
}

Backend::Backend(void *library, CUstream_st *stream)
    : createDescriptor(HPC_FIND_CUDNN(cudnnBackendCreateDescriptor)),
      destroyDescriptor(HPC_FIND_CUDNN(cudnnBackendDestroyDescriptor)),
      setAttribute(HPC_FIND_CUDNN(cudnnBackendSetAttribute)),
      getAttribute(HPC_FIND_CUDNN(cudnnBackendGetAttribute)),
      finalize(HPC_FIND_CUDNN(cudnnBackendFinalize)),
      execute(HPC_FIND_CUDNN(cudnnBackendExecute)),
      version(HPC_FIND_CUDNN(cudnnGetVersion)()),
      errorString(HPC_FIND_CUDNN(cudnnGetErrorString)) {
  auto destroy = HPC_FIND_CUDNN(cudnnDestroy);
  cudnnHandle_t created = nullptr;
  check(HPC_FIND_CUDNN(cudnnCreate)(&created), "cudnnCreate");
  context = {created, destroy};
  check(HPC_FIND_CUDNN(cudnnSetStream)(created, stream), "cudnnSetStream");
}

void Backend::check(cudnnStatus_t status, const char *call) const {
  if (status != CUDNN_STATUS_SUCCESS)
    throw Error("{} gives {}", call, errorString(status));
}

struct Descriptor::State {
  explicit State(const Backend &backend) : backend(backend) {}
  State(const State &) = delete;
  State &operator=(const State &) = delete;
  ~State() {
    if (raw)
      backend.destroyDescriptor(raw);
  }

  const Backend &backend;
  cudnnBackendDescriptor_t raw = nullptr;
  std::vector<Descriptor> used;
};

Descriptor::Descriptor(const Backend &backend,
                       cudnnBackendDescriptorType_t type)
    : state(std::make_shared<State>(backend)) {
  backend.check(backend.createDescriptor(type, &state->raw),
                "cudnnBackendCreateDescriptor");
}

cudnnBackendDescriptor_t Descriptor::raw() const { return state->raw; }

Descriptor &Descriptor::setElements(Name name, Type type, int64_t count,
                                    const void *elements) {
  state->backend.check(
      state->backend.setAttribute(raw(), name, type, count, elements),
      "cudnnBackendSetAttribute");
  return *this;
}

Descriptor &Descriptor::set(Name name, std::span<const Descriptor> others) {
  std::vector<cudnnBackendDescriptor_t> raws;
  for (const Descriptor &other : others) {
    raws.push_back(other.raw());
    state->used.push_back(other);
  }
  return set(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, raws);
}

Descriptor &Descriptor::finalize() {
  state->backend.check(state->backend.finalize(raw()), "cudnnBackendFinalize");
  return *this;
}

int64_t Descriptor::getElements(Name name, Type type, int64_t most,
                                void *elements) const {
  int64_t count = 0;
  state->backend.check(
      state->backend.getAttribute(raw(), name, type, most, &count, elements),
      "cudnnBackendGetAttribute");
  return std::min(count, most);
}

std::vector<Descriptor>
Descriptor::getDescriptors(Name name, cudnnBackendDescriptorType_t type,
                           int64_t most) const {
  // cuDNN fills in descriptors that the caller has made.
  std::vector<Descriptor> found;
  std::vector<cudnnBackendDescriptor_t> raws;
  for (int64_t i = 0; i < most; ++i) {
    raws.push_back(found.emplace_back(state->backend, type).raw());
    found.back().state->used.push_back(*this);
  }
  int64_t count = getElements(name, CUDNN_TYPE_BACKEND_DESCRIPTOR, most,
                              static_cast<void *>(raws.data()));
  found.erase(found.begin() + count, found.end());
  return found;
}

} // namespace hpc::cuda::cudnn
