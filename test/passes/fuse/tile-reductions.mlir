// RUN: hpc-opt %s --hpc-tile-reductions | FileCheck %s

// CHECK-LABEL: @columns
// CHECK: hpc.reduce sum %{{.*}} [2] : (tensor<2x4x8x512xf32>) -> tensor<2x4x512xf32>
// CHECK-NEXT: hpc.reduce sum %{{.*}} [0, 1]
func.func @columns(%x: tensor<2x32x512xf32>) -> tensor<512xf32> {
  %0 = hpc.reduce sum %x [0, 1] : (tensor<2x32x512xf32>) -> tensor<512xf32>
  return %0 : tensor<512xf32>
}

// CHECK-LABEL: @rows
// CHECK-NEXT: hpc.reduce sum %arg0 [2]
func.func @rows(%x: tensor<2x32x512xf32>) -> tensor<2x32xf32> {
  %0 = hpc.reduce sum %x [2] : (tensor<2x32x512xf32>) -> tensor<2x32xf32>
  return %0 : tensor<2x32xf32>
}
