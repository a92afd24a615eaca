// ldmatrix and mma, written from the tables of the PTX ISA.
#pragma once

#include <cstdint>

namespace hpc::emulation {

/// ldmatrix.sync.aligned.m8n8.x4{.trans}.shared.b16
void loadMatrices(uint32_t (&registers)[4], const void *row, bool transposed,
                  int line);

/// mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32, with D in C's place.
void multiplyMatrices(float (&c)[4], const uint32_t (&a)[4],
                      const uint32_t (&b)[2], int line);

} // namespace hpc::emulation
