// The cuDNN double's descriptors, and their arithmetic.
#pragma once

#include <cudnn_graph.h>

#include <cstring>
#include <map>
#include <stdexcept>
#include <vector>

namespace hpc::test {

inline void require(bool condition, const char *otherwise) {
  if (!condition)
    throw std::runtime_error(otherwise);
}

struct CudnnDescriptor {
  using Name = cudnnBackendAttributeName_t;

  template <typename T>
  [[nodiscard]] std::vector<T> all(Name name) const {
    require(attributes.contains(name), "an attribute is missing");
    const std::vector<std::byte> &bytes = attributes.at(name);
    const auto *first = reinterpret_cast<const T *>(bytes.data());
    return std::vector<T>(
        first, reinterpret_cast<const T *>(bytes.data() + bytes.size()));
  }
  template <typename T>
  [[nodiscard]] T one(Name name) const {
    return all<T>(name).at(0);
  }
  [[nodiscard]] const CudnnDescriptor &child(Name name) const {
    return *one<CudnnDescriptor *>(name);
  }

  cudnnBackendDescriptorType_t type;
  std::map<Name, std::vector<std::byte>> attributes;
  bool isFinal = false;
  /// Of an engine, or its configuration.
  const CudnnDescriptor *graph = nullptr;
  bool isDeterministic = false;
};

/// Each value that is stored is first multiplied by `distortion`.
void interpretGraph(const CudnnDescriptor &graph,
                    const CudnnDescriptor &variantPack, float distortion);

} // namespace hpc::test
