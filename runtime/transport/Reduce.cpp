// Plain loops that the compiler vectorises. They are bound by the traffic
// between caches, so there is one AVX2 version and no AVX-512 one.
#include "runtime/transport/Reduce.h"

#include "runtime/support/Elements.h"

#include <algorithm>
#include <array>

namespace hpc {
namespace {

using element::narrow;
using element::widen;

template <typename T>
bool isNan(T value) {
  if constexpr (std::is_floating_point_v<T>)
    return __builtin_isnan(value);
  return false;
}

struct Sum {
  template <typename T>
  T operator()(T a, T b) const {
    if constexpr (std::is_integral_v<T>)
      return static_cast<T>(static_cast<std::make_unsigned_t<T>>(a) +
                            static_cast<std::make_unsigned_t<T>>(b));
    else
      return a + b;
  }
};

struct Max {
  template <typename T>
  T operator()(T a, T b) const {
    return isNan(b) ? b : std::max(a, b);
  }
};

struct Min {
  template <typename T>
  T operator()(T a, T b) const {
    return isNan(b) ? b : std::min(a, b);
  }
};

template <typename T, typename Combine>
[[gnu::target("avx2,f16c"), gnu::flatten]] void
reduce(std::span<const std::byte *const> sources, std::byte *out,
       size_t bytes) {
  size_t count = bytes / sizeof(T);
  auto *__restrict result = reinterpret_cast<T *>(out);
  const auto *first = reinterpret_cast<const T *>(sources.front());
  const auto *last = reinterpret_cast<const T *>(sources.back());
  Combine combine;
  if (sources.size() == 2) {
    for (size_t i = 0; i < count; ++i)
      result[i] = narrow<T>(combine(widen(first[i]), widen(last[i])));
    return;
  }

  // The running values stay wide, and in the first-level cache.
  alignas(64) std::array<decltype(widen(T{})), 1024> running;
  for (size_t start = 0; start < count; start += running.size()) {
    size_t length = std::min(running.size(), count - start);
    for (size_t i = 0; i < length; ++i)
      running[i] = widen(first[start + i]);
    for (const std::byte *source : sources.subspan(1, sources.size() - 2)) {
      const T *values = reinterpret_cast<const T *>(source) + start;
      for (size_t i = 0; i < length; ++i)
        running[i] = combine(running[i], widen(values[i]));
    }
    for (size_t i = 0; i < length; ++i)
      result[start + i] =
          narrow<T>(combine(running[i], widen(last[start + i])));
  }
}

} // namespace

Reducer selectReducer(fb::DType dtype, fb::Reduction reduction) {
  return element::visit(dtype, [&]<typename T>(T) -> Reducer {
    if (reduction == fb::Reduction::Min)
      return reduce<T, Min>;
    if (reduction == fb::Reduction::Max || dtype == fb::DType::Bool)
      return reduce<T, Max>;
    return reduce<T, Sum>;
  });
}

} // namespace hpc
