// RUN: hpc-opt %s --hpc-expand-attention | FileCheck %s

// CHECK-LABEL: @only_a_trained_mask
// CHECK: hpc.attention %arg0, %arg0, %arg0, %arg1
// CHECK-NOT: hpc.attention
// CHECK: hpc.softmax
!x = tensor<1x3x2x4xf32>
!mask = tensor<1x2x3x3xf32>
func.func @only_a_trained_mask(%x: !x, %mask: !mask) -> !x {
  %0 = hpc.attention %x, %x, %x, %mask {scale = 0.5 : f32} : (!x, !x, !x, !mask) -> !x
  %bias = hpc.weight parameter ["bias"] [1, 2, 3, 3] : !mask
  %1 = hpc.attention %0, %0, %0, %bias {scale = 0.5 : f32} : (!x, !x, !x, !mask) -> !x
  return %1 : !x
}
