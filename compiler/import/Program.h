#pragma once

#include "compiler/import/Archive.h"
#include "compiler/import/DynamicRows.h"
#include "compiler/import/Example.h"
#include "compiler/import/Tracer.h"
#include "compiler/import/Weights.h"

#include <memory>

namespace hpc::importer {

/// A model in one of PyTorch's file formats.
class Program {
public:
  virtual ~Program() = default;
  /// Runs the model once. `example` is null if the user gave none.
  virtual void run(Tracer &tracer, Example *example) = 0;
  /// See ImportedModel.
  [[nodiscard]] virtual std::string gradientCaveat() const = 0;
  /// See findDynamicRows.
  [[nodiscard]] virtual std::optional<DynamicRows>
  dynamicRows(const Example *) const {
    return std::nullopt;
  }
};

/// Both add the model's parameters and buffers to `weights`.
std::unique_ptr<Program> readExport(Archive &archive, Weights &weights);
std::unique_ptr<Program> readTorchScript(Archive &archive, Weights &weights);

inline std::string functionName(size_t index) {
  return index == 0 ? "forward" : fmt::format("forward_{}", index);
}

/// The name of the member `key` of an input or output.
inline std::string memberName(const std::string &outer,
                              const std::string &key) {
  return outer.empty() ? key : outer + '.' + key;
}

inline Unsupported unknownOp(std::string_view name = {}) {
  if (name == "transformers::grouped_mm_fallback")
    return Unsupported(
        "is how Hugging Face runs a mixture of experts; export with hpc.export "
        "or `python -m hpc export`, which put torch.ops.hpc.moe in its place. "
        "Load experts that they warn about with "
        "experts_implementation=\"batched_mm\"");
  return Unsupported("is not an op of LibTorch; write it with torch ops");
}

[[noreturn]] inline void requireExample(std::string_view reason) {
  throw Error("{}; give a batch of inputs with --example FILE.safetensors",
              reason);
}

} // namespace hpc::importer
