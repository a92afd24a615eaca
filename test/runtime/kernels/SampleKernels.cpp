#include <cmath>
#include <cstdint>

/// out[i] = erf(in[i]) + coordinates[1] - the micro-batch, on a mesh of two
/// axes. It imports erf from libm.
extern "C" void shiftedErf(void *const *operands, const int64_t *coordinates,
                           int64_t begin, int64_t end) {
  const auto *in = static_cast<const float *>(operands[0]);
  auto *out = static_cast<float *>(operands[1]);
  for (int64_t i = begin; i < end; ++i)
    out[i] =
        std::erf(in[i]) + static_cast<float>(coordinates[1] - coordinates[2]);
}
