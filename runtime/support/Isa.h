#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace hpc {

/// x86-64-v3 and x86-64-v4. Each includes the ones before it.
enum class Isa : uint8_t { Avx2, Avx512 };

/// The best that this CPU runs, capped by the variable HPC_MAX_ISA. Throws an
/// Error if that names no Isa, or if the CPU is below AVX2.
Isa hostIsa();

/// "avx2" or "avx512".
std::string_view nameOf(Isa isa);
std::optional<Isa> parseIsa(std::string_view name);

} // namespace hpc
