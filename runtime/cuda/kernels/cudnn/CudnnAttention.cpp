#include "runtime/cuda/kernels/cudnn/CudnnAttention.h"

#include "runtime/cuda/kernels/attention/Trial.h"
#include "runtime/support/Console.h"

#include <cmath>
#include <cstdlib>
#include <utility>

namespace hpc::cuda::cudnn {

static bool isSwitchedOn() {
  const char *variable = std::getenv("HPC_CUDNN");
  std::string_view value = variable ? variable : "1";
  if (value != "0" && value != "1")
    throw Error("HPC_CUDNN is '{}'; set it to 0 or 1", value);
  return value == "1";
}

/// What every cuDNN 9 takes on every GPU. Its backward would need a padding
/// mask for other lengths.
static bool isTaken(const TensorView &heads) {
  constexpr int64_t lengthStep = 128, widest = 128;
  for (int dim = 0; dim < 3; ++dim)
    if (heads.shape[dim] > 1 && heads.strides[dim] == 0)
      return false;
  return heads.dtype == fb::DType::BF16 && headsOf(heads).packed &&
         heads.shape[1] % lengthStep == 0 && heads.shape[3] <= widest;
}

CudnnAttention::CudnnAttention(Launcher &launcher)
    : launcher(launcher), mayOpen(isSwitchedOn()) {}

std::unique_ptr<Kernel>
CudnnAttention::prepare(const AttentionOperands &operands,
                        Direction direction) {
  if (operands.mask || operands.scale <= 0 || !std::isfinite(operands.scale))
    return nullptr;
  std::vector heads{&operands.q, &operands.k, &operands.v, &operands.out};
  if (direction == Direction::Backward)
    heads.insert(heads.end(),
                 {&operands.dOut, &operands.dq, &operands.dk, &operands.dv});
  std::string key = fmt::format("{} {}", operands.scale, operands.causal);
  for (const TensorView *tensor : heads) {
    if (!isTaken(*tensor))
      return nullptr;
    key += fmt::format("{}{}", tensor->shape, tensor->strides);
  }
  auto [entry, isNew] = plans.try_emplace(key);
  if (isNew)
    entry->second = planAndTry(operands, direction);
  return entry->second ? entry->second->prepare(launcher, operands) : nullptr;
}

std::unique_ptr<FusedAttention>
CudnnAttention::planAndTry(const AttentionOperands &operands,
                           Direction direction) {
  try {
    if (std::exchange(mayOpen, false))
      backend = Backend::open(launcher.stream());
    if (!backend)
      return nullptr;
    auto fused =
        std::make_unique<FusedAttention>(*backend, operands, direction);
    compareWithOwn(launcher, operands, direction,
                   [&](Launcher &trial, const AttentionOperands &seeded) {
                     return fused->prepare(trial, seeded);
                   });
    return fused;
  } catch (const Error &error) {
    tell("warning: attention's {} over {} runs on our own kernels, not on "
         "cuDNN: {}; HPC_CUDNN=0 skips the attempt",
         direction == Direction::Forward ? "forward" : "backward",
         describeType(operands.q.dtype, operands.q.shape), error.what());
    return nullptr;
  }
}

} // namespace hpc::cuda::cudnn
