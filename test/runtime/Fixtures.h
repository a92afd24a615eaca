#pragma once

#include "runtime/artifact/Artifact_generated.h"

#include <gmock/gmock.h>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace hpc::test {

/// Matches a callable that throws, with each of `parts` in the message.
template <typename... Parts>
auto failsWith(const Parts &...parts) {
  return testing::ThrowsMessage<std::runtime_error>(
      testing::AllOf(testing::HasSubstr(parts)...));
}

/// Gives each test an empty folder.
class InFolder : public testing::Test {
protected:
  InFolder();
  ~InFolder() override;

  [[nodiscard]] std::string path(std::string_view name) const {
    return folder / name;
  }
  [[nodiscard]] std::vector<std::string> fileNames() const;

  std::filesystem::path folder;
};

std::string readFile(const std::string &path);

/// Rewrites an artifact's header to claim another format version.
void setFormatVersion(const std::string &path, uint64_t version);

struct Floats {
  std::vector<int64_t> shape;
  std::vector<float> values;

  /// Small whole numbers, whose products and sums are exact.
  static Floats counting(std::vector<int64_t> shape, int seed = 0);
};

void saveFloats(const std::string &path,
                const std::map<std::string, Floats> &tensors,
                fb::DType storedAs = fb::DType::F32);
Floats loadFloats(const std::string &path, const std::string &name);

/// y = (x up^T) down, split by hand over a mesh [dp, tp]: the batch over dp,
/// and the hidden features over tp. No size divides by 2 or 3.
struct TwoLayers {
  TwoLayers(int dp, int tp, bool packed = true);

  /// Adds a step of AdamW on `up` after the calls, with unfilled views of the
  /// arena as its gradient, norm and loss. The weights must not be packed.
  void addTraining();

  /// Moves the second layer to a stage of its own.
  void splitIntoStages();

  /// The weights go in the artifact unless they are `external`.
  void write(const std::string &path, bool external = false);
  [[nodiscard]] Floats expected() const;

  Floats x = Floats::counting({5, 11}, 1);
  Floats up = Floats::counting({7, 11}, 2);
  Floats down = Floats::counting({7, 13}, 3);
  fb::ArtifactT table;
};

} // namespace hpc::test
