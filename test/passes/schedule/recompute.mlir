// RUN: hpc-opt %s --hpc-recompute | FileCheck %s --check-prefixes=CHECK,NONE
// RUN: hpc-opt %s --hpc-recompute=mode=selective | FileCheck %s --check-prefixes=CHECK,SELECTIVE
// RUN: hpc-opt %s --hpc-recompute=mode=full | FileCheck %s --check-prefixes=CHECK,FULL

// CHECK: hpc.reduce sum
// NONE-NEXT: hpc.unary exp
// NONE-NEXT: hpc.binary mul
// SELECTIVE-NEXT: hpc.unary exp
// SELECTIVE-NEXT: hpc.unary sin
// SELECTIVE-NEXT: hpc.binary mul
// FULL-NEXT: hpc.matmul %arg0
// FULL-NEXT: hpc.unary exp
// FULL-NEXT: hpc.unary sin
// FULL-NEXT: hpc.binary mul
!t = tensor<2x2xf32>
func.func @layer(%x: !t) -> tensor<f32> {
  %w = hpc.weight parameter ["w"] [2, 2] : !t
  %0 = hpc.matmul %x, %w : (!t, !t) -> !t loc("layers.0.up")
  %1 = hpc.unary exp %0 : (!t) -> !t loc("layers.0")
  %2 = hpc.unary sin %1 : (!t) -> !t loc("layers.0")
  %3 = hpc.matmul %2, %w : (!t, !t) -> !t loc("layers.0.down")
  %loss = hpc.reduce sum %3 [0, 1] : (!t) -> tensor<f32>
  %gradient = hpc.binary mul %1, %2 : (!t, !t) -> !t
  hpc.update %w, %gradient, %loss, %loss : !t, !t, tensor<f32>, tensor<f32>
  return %loss : tensor<f32>
}

// CHECK-LABEL: @keeps_a_choice
// CHECK: hpc.reduce min
// CHECK-NOT: hpc.reduce min
func.func @keeps_a_choice(%x: !t) -> tensor<f32> {
  %w = hpc.weight parameter ["w"] [2, 2] : !t
  %0 = hpc.cast %x : (!t) -> tensor<2x2xi32> loc("layers.0")
  %1 = hpc.reduce min %0 [1] : (tensor<2x2xi32>) -> tensor<2xi32> loc("layers.0")
  %2 = hpc.gather %w, %1 : (!t, tensor<2xi32>) -> !t loc("layers.0")
  %loss = hpc.reduce sum %2 [0, 1] : (!t) -> tensor<f32>
  hpc.update %w, %2, %loss, %loss : !t, !t, tensor<f32>, tensor<f32>
  return %loss : tensor<f32>
}
