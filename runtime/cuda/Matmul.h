#pragma once

#include "runtime/cuda/BlasLt.h"
#include "runtime/cuda/Stream.h"

namespace hpc::cuda {

/// Operands follow the contract of Matmul in Artifact.fbs.
std::unique_ptr<Kernel> prepareMatmul(Stream &stream, BlasLt &blas,
                                      const TensorView &lhs,
                                      const TensorView &rhs,
                                      const TensorView &out, bool accumulate);

} // namespace hpc::cuda
