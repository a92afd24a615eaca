#pragma once

#include <pmmintrin.h>

namespace hpc::cpu {

/// While it lives, this thread reads and writes denormals as zero: many CPUs
/// take a hundred cycles for each. The compiler may move arithmetic across it,
/// so hold it around a call that is not inlined.
class FlushDenormals {
public:
  explicit FlushDenormals(bool enabled = true) {
    if (enabled)
      _mm_setcsr(saved | _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON);
  }
  FlushDenormals(const FlushDenormals &) = delete;
  FlushDenormals &operator=(const FlushDenormals &) = delete;
  ~FlushDenormals() { _mm_setcsr(saved); }

private:
  unsigned saved = _mm_getcsr();
};

} // namespace hpc::cpu
