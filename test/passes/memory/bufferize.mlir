// RUN: hpc-opt %s --hpc-bufferize | FileCheck %s

// CHECK: func.func @forward()
// CHECK: exec.input "x" %{{.*}} : memref<2x3x4xf32>
// The matmul sees matrices, and reads the weight transposed in place.
// CHECK: exec.matmul ins({{.*}} : memref<6x4xf32>, memref<4x5xf32, strided<[1, 4]>>) outs({{.*}} : memref<6x5xf32>)
// CHECK: exec.output "y" %{{.*}} : memref<2x3x5xf32>
func.func @forward(%x: tensor<2x3x4xf32> {hpc.name = "x"}) -> (tensor<2x3x5xf32> {hpc.name = "y"}) {
  %w = hpc.weight parameter ["w"] [5, 4] : tensor<5x4xf32>
  %0 = hpc.transpose %w [1, 0] : (tensor<5x4xf32>) -> tensor<4x5xf32>
  %1 = hpc.matmul %x, %0 : (tensor<2x3x4xf32>, tensor<4x5xf32>) -> tensor<2x3x5xf32>
  return %1 : tensor<2x3x5xf32>
}

// CHECK: exec.check_range "input 'ids'" in 0 to 7
func.func @check(%ids: tensor<4xi64> {hpc.name = "ids"}) -> tensor<4xi64> {
  %0 = hpc.check_range %ids in 0 to 7 : (tensor<4xi64>) -> tensor<4xi64>
  return %0 : tensor<4xi64>
}
