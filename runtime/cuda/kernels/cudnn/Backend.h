// cuDNN 9's backend API, loaded at run time. Failures are thrown as hpc::Error.
#pragma once

#include "runtime/cuda/kernels/Launcher.h"

#include <cudnn_graph.h>

#include <span>
#include <vector>

namespace hpc::cuda::cudnn {

/// The library, and a handle that enqueues on one stream.
class Backend {
public:
  /// Null if cuDNN is not installed.
  static std::unique_ptr<Backend> open(CUstream_st *stream);

  Backend(void *library, CUstream_st *stream);

  void check(cudnnStatus_t status, const char *call) const;
  [[nodiscard]] cudnnHandle_t handle() const { return context.get(); }

  decltype(&cudnnBackendCreateDescriptor) createDescriptor;
  decltype(&cudnnBackendDestroyDescriptor) destroyDescriptor;
  decltype(&cudnnBackendSetAttribute) setAttribute;
  decltype(&cudnnBackendGetAttribute) getAttribute;
  decltype(&cudnnBackendFinalize) finalize;
  decltype(&cudnnBackendExecute) execute;
  size_t version;

private:
  decltype(&cudnnGetErrorString) errorString;
  std::shared_ptr<cudnnContext> context;
};

/// A shared descriptor. It keeps alive the ones that it was given.
class Descriptor {
public:
  using Name = cudnnBackendAttributeName_t;
  using Type = cudnnBackendAttributeType_t;

  Descriptor(const Backend &backend, cudnnBackendDescriptorType_t type);

  template <typename T>
  Descriptor &set(Name name, Type type, const T &value) {
    return setElements(name, type, 1, static_cast<const void *>(&value));
  }
  template <typename T>
  Descriptor &set(Name name, Type type, const std::vector<T> &values) {
    return setElements(name, type, values.size(),
                       static_cast<const void *>(values.data()));
  }
  Descriptor &set(Name name, const Descriptor &other) {
    return set(name, std::span(&other, 1));
  }
  Descriptor &set(Name name, std::span<const Descriptor> others);
  Descriptor &finalize();

  /// At most `most` elements.
  template <typename T>
  [[nodiscard]] std::vector<T> get(Name name, Type type, int64_t most) const {
    std::vector<T> values(most);
    values.resize(getElements(name, type, most, values.data()));
    return values;
  }
  [[nodiscard]] std::vector<Descriptor>
  getDescriptors(Name name, cudnnBackendDescriptorType_t type,
                 int64_t most) const;

  [[nodiscard]] cudnnBackendDescriptor_t raw() const;

private:
  Descriptor &setElements(Name name, Type type, int64_t count,
                          const void *elements);
  int64_t getElements(Name name, Type type, int64_t most, void *elements) const;

  struct State;
  std::shared_ptr<State> state;
};

} // namespace hpc::cuda::cudnn
