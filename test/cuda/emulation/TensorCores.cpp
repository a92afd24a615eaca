#include "test/cuda/emulation/TensorCores.h"

#include "test/cuda/emulation/Threads.h"

#include <bit>

namespace hpc::emulation {
namespace {

struct MatrixLoad {
  uint32_t *registers;
  const uint16_t *row;
};

/// Lanes 8m to 8m + 7 name the rows of matrix m. Four lanes in turn receive one
/// row, two elements each, in their register m; or one column, if transposed.
template <bool Transposed>
void distributeMatrices(void *const *lanes) {
  auto load = [&](int lane) { return static_cast<MatrixLoad *>(lanes[lane]); };
  for (int matrix = 0; matrix < 4; ++matrix) {
    auto element = [&](int row, int column) -> uint32_t {
      return Transposed ? load(8 * matrix + column)->row[row]
                        : load(8 * matrix + row)->row[column];
    };
    for (int lane = 0; lane < warpLanes; ++lane) {
      int row = lane / 4, column = lane % 4 * 2;
      load(lane)->registers[matrix] =
          element(row, column) | element(row, column + 1) << 16;
    }
  }
}

struct Fragments {
  float *c;
  const uint32_t *a, *b;
};

/// Elements are numbered from the low half of the first register.
float elementOf(const uint32_t *registers, int i) {
  return std::bit_cast<float>(registers[i / 2] >> (i % 2 * 16) << 16);
}

void multiplyFragments(void *const *lanes) {
  float a[16][16], b[16][8], c[16][8];
  auto forEachLane = [&](auto visit) {
    for (int lane = 0; lane < warpLanes; ++lane)
      visit(*static_cast<Fragments *>(lanes[lane]), lane >> 2, lane % 4);
  };
  auto accumulator = [&](int group, int inGroup, int i) -> float & {
    return c[i < 2 ? group : group + 8][inGroup * 2 + (i & 1)];
  };
  forEachLane([&](const Fragments &held, int group, int inGroup) {
    for (int i = 0; i < 8; ++i)
      a[i < 2 || (4 <= i && i < 6) ? group : group + 8]
       [inGroup * 2 + (i & 1) + (i < 4 ? 0 : 8)] = elementOf(held.a, i);
    for (int i = 0; i < 4; ++i) {
      b[inGroup * 2 + (i & 1) + (i < 2 ? 0 : 8)][group] = elementOf(held.b, i);
      accumulator(group, inGroup, i) = held.c[i];
    }
  });
  for (int k = 0; k < 16; ++k)
    for (int row = 0; row < 16; ++row)
      for (int column = 0; column < 8; ++column)
        c[row][column] += a[row][k] * b[k][column];
  forEachLane([&](const Fragments &held, int group, int inGroup) {
    for (int i = 0; i < 4; ++i)
      held.c[i] = accumulator(group, inGroup, i);
  });
}

} // namespace

void loadMatrices(uint32_t (&registers)[4], const void *row, bool transposed,
                  int line) {
  requireShared(row, 16);
  MatrixLoad mine{registers, static_cast<const uint16_t *>(row)};
  meetWarp(transposed ? distributeMatrices<true> : distributeMatrices<false>,
           &mine, line);
}

void multiplyMatrices(float (&c)[4], const uint32_t (&a)[4],
                      const uint32_t (&b)[2], int line) {
  Fragments mine{c, a, b};
  meetWarp(multiplyFragments, &mine, line);
}

} // namespace hpc::emulation
