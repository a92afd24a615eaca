#include "runtime/training/Settings.h"

#include <cmath>
#include <numbers>

namespace hpc {

double Schedule::rateAt(int64_t step) const {
  if (step <= warmupSteps)
    return peak * static_cast<double>(step) / static_cast<double>(warmupSteps);
  if (decay == Decay::Constant)
    return peak;
  if (step > totalSteps)
    return floor;
  double elapsed = static_cast<double>(step - 1 - warmupSteps) /
                   static_cast<double>(totalSteps - warmupSteps);
  double left = decay == Decay::Linear
                    ? 1 - elapsed
                    : (1 + std::cos(std::numbers::pi * elapsed)) / 2;
  return std::lerp(floor, peak, left);
}

} // namespace hpc
