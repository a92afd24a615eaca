// RUN: hpc-opt %s --canonicalize | FileCheck %s

// CHECK-LABEL: @transposes_compose
// CHECK-NEXT: hpc.transpose %arg0 [1, 2, 0]
// CHECK-NEXT: return
func.func @transposes_compose(%x: tensor<2x3x4xf32>) -> tensor<3x4x2xf32> {
  %0 = hpc.transpose %x [1, 0, 2] : (tensor<2x3x4xf32>) -> tensor<3x2x4xf32>
  %1 = hpc.transpose %0 [0, 2, 1] : (tensor<3x2x4xf32>) -> tensor<3x4x2xf32>
  return %1 : tensor<3x4x2xf32>
}

// CHECK-LABEL: @square_transpose_stays
// CHECK-NEXT: hpc.transpose
func.func @square_transpose_stays(%x: tensor<3x3xf32>) -> tensor<3x3xf32> {
  %0 = hpc.transpose %x [1, 0] : (tensor<3x3xf32>) -> tensor<3x3xf32>
  return %0 : tensor<3x3xf32>
}

// CHECK-LABEL: @only_lossless_casts_cancel
// CHECK-NEXT: hpc.cast %arg1
// CHECK-NEXT: %[[ROUNDED:.*]] = hpc.cast
// CHECK-NEXT: return %arg0, %[[ROUNDED]]
func.func @only_lossless_casts_cancel(%x: tensor<2xbf16>, %y: tensor<2xf32>) -> (tensor<2xbf16>, tensor<2xf32>) {
  %0 = hpc.cast %x : (tensor<2xbf16>) -> tensor<2xf32>
  %1 = hpc.cast %0 : (tensor<2xf32>) -> tensor<2xbf16>
  %2 = hpc.cast %y : (tensor<2xf32>) -> tensor<2xbf16>
  %3 = hpc.cast %2 : (tensor<2xbf16>) -> tensor<2xf32>
  return %1, %3 : tensor<2xbf16>, tensor<2xf32>
}
