// RUN: hpc-opt %s --hpc-order-chunks | FileCheck %s

// What chunk 1 needs comes first; then each chunk runs in one go.
// CHECK: hpc.unary sin
// CHECK-NEXT: hpc.unary abs
// CHECK-NEXT: hpc.binary mul
// CHECK-NEXT: hpc.unary exp
// CHECK-NEXT: hpc.binary add
!t = tensor<2xf32>
func.func @chunks(%x: !t) -> !t {
  %0 = hpc.unary exp %x : (!t) -> !t loc(fused<{chunk = 0}>[unknown])
  %1 = hpc.unary sin %x : (!t) -> !t loc(fused<{chunk = 1}>[unknown])
  %2 = hpc.unary abs %x : (!t) -> !t
  %3 = hpc.binary mul %1, %2 : (!t, !t) -> !t loc(fused<{chunk = 1}>[unknown])
  %4 = hpc.binary add %0, %3 : (!t, !t) -> !t loc(fused<{chunk = 0}>[unknown])
  return %4 : !t
}
