#pragma once

#include "runtime/kernels/cpu/Matrix.h"

namespace hpc::cpu {

/// Copies between f32 or bf16 matrices of one shape, rounding to nearest even.
/// `to` has a unit column stride; `from` is fast with either stride at one.
void copyMatrix(const Matrix &from, const Matrix &to);

/// Copies each group of `first.columns` columns to a dense panel of its own,
/// and fills up the last with zero columns. The panels follow `first` in
/// memory, and their width is a multiple of 16.
void copyToPanels(const Matrix &from, const Matrix &first);

/// Rounds each value to the nearest bf16, in place. `count` is a multiple
/// of 16.
void roundToBf16(float *values, int64_t count);

/// Interleaves rows 2i and 2i + 1 of a dense bf16 matrix, in place. The rows
/// are even in number, and `pairedWidth` long.
void interleaveRowPairs(const Matrix &matrix);
inline constexpr int64_t pairedWidth = 64;

} // namespace hpc::cpu
