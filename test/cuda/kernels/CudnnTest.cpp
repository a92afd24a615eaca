#include "runtime/support/Error.h"
#include "test/cuda/kernels/CudnnDouble.h"
#include "test/runtime/kernels/AttentionCase.h"

#include <cstdlib>
#include <dlfcn.h>
#include <filesystem>

namespace hpc::test {
namespace {

/// Only these tests have lengths that cuDNN is asked for.
class Cudnn : public testing::Test {
protected:
  void SetUp() override {
    void *library = dlopen(CUDNN_DOUBLE, RTLD_NOW);
    ASSERT_TRUE(library) << dlerror();
    state = static_cast<CudnnDoubleState *>(dlsym(library, "cudnnDoubleState"));
    *state = {};
    setenv("LD_LIBRARY_PATH",
           std::filesystem::path(CUDNN_DOUBLE).parent_path().c_str(), 1);
    unsetenv("HPC_CUDNN");
    testing::internal::CaptureStderr();
  }

  void TearDown() override {
    EXPECT_EQ(takeWarnings(), "");
    testing::internal::GetCapturedStderr();
    EXPECT_EQ(state->descriptors, 0);
    unsetenv("HPC_CUDNN");
  }

  static std::string takeWarnings() {
    std::string warnings = testing::internal::GetCapturedStderr();
    testing::internal::CaptureStderr();
    return warnings;
  }

  CudnnDoubleState *state = nullptr;
  AttentionCase small{DType::BF16, {1, 128, 128, 1, 1, 8, 8, 8}};
};

TEST_F(Cudnn, RunsBothWaysAfterATrial) {
  AttentionCase grouped(DType::BF16, {2, 128, 128, 4, 2, 16, 8, 8});
  grouped.causal = true;
  grouped.check();
  AttentionCase(DType::BF16, {1, 128, 256, 1, 1, 8, 16, 8}).check();
  small.checkForward();
  // Twice in each trial, and twice in each check.
  EXPECT_EQ(state->runs, 5 * 4);
}

TEST_F(Cudnn, RunsInPortionsThatItsWorkspaceAllows) {
  AttentionCase grouped(DType::BF16, {2, 128, 128, 4, 2, 8, 8, 8});
  grouped.causal = true;
  // A batch at a time, and then a key-value head.
  for (auto [gib, portions] : {std::pair{3, 2}, {5, 4}}) {
    *state = {.largeWorkspaceBytes = int64_t{gib} << 30};
    grouped.check();
    EXPECT_EQ(state->runs, 2 * 4 * portions);
  }
}

TEST_F(Cudnn, TriesEachLayoutOnce) {
  Tensor out(DType::BF16, small.dOut.view.shape);
  auto device = tested.create(1);
  for (bool causal : {false, false, true})
    device->prepareAttention(
        std::array{small.q.view, small.k.view, small.v.view}, out.view, 1,
        causal);
  EXPECT_EQ(state->runs, 2 * 2);
}

TEST_F(Cudnn, FallsBackWithAWarning) {
  for (auto [fault, cause] : {std::pair{CudnnFault::NoHandle, "cudnnCreate"},
                              {CudnnFault::NoEngine, "no deterministic engine"},
                              {CudnnFault::HugeWorkspace, "32768 MiB"},
                              {CudnnFault::WrongResults, "differ from ours"},
                              {CudnnFault::ChangingBits, "bits change"}}) {
    state->fault = fault;
    small.check();
    std::string warnings = takeWarnings();
    EXPECT_NE(warnings.find(cause), std::string::npos) << warnings;
    EXPECT_NE(warnings.find("backward"), std::string::npos) << warnings;
  }
}

TEST_F(Cudnn, IsLeftAloneOtherwise) {
  AttentionCase(DType::F32, small.sizes).checkForward();
  AttentionCase(DType::BF16, {1, 128, 128, 1, 1, 8, 8, 3}).checkForward();
  setenv("HPC_CUDNN", "off", 1);
  EXPECT_THROW(tested.create(1), Error);
  setenv("HPC_CUDNN", "0", 1);
  small.checkForward();
  setenv("HPC_CUDNN", "1", 1);
  small.setMask(DType::Bool, [](int, int, int, int j) { return j % 2; });
  small.checkForward();
  EXPECT_EQ(state->runs, 0);
}

} // namespace
} // namespace hpc::test
