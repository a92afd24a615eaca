#include "runtime/support/Isa.h"

#include "runtime/support/Error.h"

#include <algorithm>
#include <cstdlib>

namespace hpc {

Isa hostIsa() {
  if (!__builtin_cpu_supports("x86-64-v3"))
    throw Error("this CPU lacks AVX2 and FMA (x86-64-v3), the least that hpc "
                "runs on");
  Isa best = __builtin_cpu_supports("x86-64-v4") ? Isa::Avx512 : Isa::Avx2;
  const char *limit = std::getenv("HPC_MAX_ISA");
  if (!limit || !*limit)
    return best;
  std::optional<Isa> cap = parseIsa(limit);
  if (!cap)
    throw Error("HPC_MAX_ISA is '{}'; set it to avx2 or avx512, or unset it",
                limit);
  return std::min(best, *cap);
}

std::string_view nameOf(Isa isa) {
  return isa == Isa::Avx512 ? "avx512" : "avx2";
}

std::optional<Isa> parseIsa(std::string_view name) {
  for (Isa isa : {Isa::Avx2, Isa::Avx512})
    if (name == nameOf(isa))
      return isa;
  return std::nullopt;
}

} // namespace hpc
