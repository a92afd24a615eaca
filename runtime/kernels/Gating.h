// CUDA kernels include this too, so it needs nothing else.
#pragma once

namespace hpc {

/// An expert's activation: h = (u + shift) * g * sigmoid(slope * g), once g and
/// u are limited.
struct Gating {
  float slope, shift, limit;
};

} // namespace hpc
