// RUN: hpc-opt %s --hpc-pin-rounding | FileCheck %s

// CHECK: %[[EXP:.*]] = hpc.unary exp
// CHECK-NEXT: %[[X:.*]] = hpc.cast %[[EXP]] : (tensor<4xbf16>) -> tensor<4xbf16>
// CHECK-NEXT: hpc.reduce max %[[X]]
// CHECK: hpc.compare eq %[[X]]
// CHECK-NOT: hpc.cast
!t = tensor<4xbf16>
func.func @argmax(%x: !t) -> (tensor<4xi1>, !t) {
  %0 = hpc.unary exp %x : (!t) -> !t
  %1 = hpc.reduce max %0 [0] : (!t) -> tensor<bf16>
  %2 = hpc.broadcast %1 [] : (tensor<bf16>) -> !t
  %3 = hpc.compare eq %0, %2 : (!t, !t) -> tensor<4xi1>
  %4 = hpc.unary sin %0 : (!t) -> !t
  return %3, %4 : tensor<4xi1>, !t
}
