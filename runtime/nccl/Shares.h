// The parameters of the kernels in Shares.cu. A share is one member's part of a
// chunk of a collective; in scratch memory the shares lie side by side.
#pragma once

#include <cstdint>

namespace hpc::cuda {

constexpr int shareThreads = 256;
/// The most that one instruction moves.
constexpr int widestUnit = 16;

/// Copies between `shares`, [members, count], and the units [start, start +
/// count) of each member's piece of `whole`, [rows, members, rowLength].
struct CopyShares {
  void *shares;
  void *whole;
  int64_t start, count, rowLength;
  int members;
  /// 1, 2, 4 or widestUnit.
  int unitBytes;
  bool toWhole;
};

/// Reduces `shares`, [members, bytes], in order into `out`, with the arithmetic
/// of runtime/transport/Reduce.h.
struct ReduceShares {
  /// NCCL itself reduces the other integers exactly.
  enum class Type { F32, BF16, F16, F64, I16 };
  enum class Op { Sum, Max, Min };

  const void *shares;
  void *out;
  int64_t bytes;
  int members;
  Type type;
  Op op;
  /// Both addresses and `bytes` are multiples of widestUnit.
  bool isAligned;
};

} // namespace hpc::cuda
