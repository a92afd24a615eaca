// RUN: hpc-opt %s --hpc-tile-reductions=device=cuda | FileCheck %s

// CHECK-LABEL: @columns
// CHECK: hpc.reduce sum %{{.*}} [1] : (tensor<256x32x512xf32>) -> tensor<256x512xf32>
// CHECK: hpc.reduce sum %{{.*}} [1] : (tensor<8x32x512xf32>) -> tensor<8x512xf32>
// CHECK: hpc.reduce sum %{{.*}} [0]
// CHECK: hpc.cast {{.*}} -> tensor<512xbf16>
func.func @columns(%x: tensor<2x4096x512xbf16>) -> tensor<512xbf16> {
  %0 = hpc.reduce sum %x [0, 1] : (tensor<2x4096x512xbf16>) -> tensor<512xbf16>
  return %0 : tensor<512xbf16>
}

// CHECK-LABEL: @padded
// CHECK: hpc.constant dense<0xFF800000>
// CHECK: hpc.reduce max %{{.*}} [2] : (tensor<3x7x8192xf32>) -> tensor<3x7xf32>
// CHECK: hpc.reduce max %{{.*}} [1]
func.func @padded(%x: tensor<3x50257xf32>) -> tensor<3xf32> {
  %0 = hpc.reduce max %x [1] : (tensor<3x50257xf32>) -> tensor<3xf32>
  return %0 : tensor<3xf32>
}

// CHECK-LABEL: @enough_rows
// CHECK-NEXT: hpc.reduce max %arg0 [1]
func.func @enough_rows(%x: tensor<256x50257xf32>) -> tensor<256xf32> {
  %0 = hpc.reduce max %x [1] : (tensor<256x50257xf32>) -> tensor<256xf32>
  return %0 : tensor<256xf32>
}
