// RUN: hpc-opt %s --hpc-prune-detach | FileCheck %s

// CHECK-LABEL: @training
// CHECK: %[[W:.*]] = hpc.weight
// CHECK-NEXT: %[[D:.*]] = hpc.detach %[[W]]
// CHECK-NEXT: hpc.binary mul %[[D]], %arg0
func.func @training(%x: tensor<f32>) -> (tensor<f32> {hpc.loss}) {
  %w = hpc.weight parameter ["w"] [] : tensor<f32>
  %0 = hpc.detach %w : (tensor<f32>) -> tensor<f32>
  %1 = hpc.detach %x : (tensor<f32>) -> tensor<f32>
  %2 = hpc.binary mul %0, %1 : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %2 : tensor<f32>
}

// CHECK-LABEL: @forward_only
// CHECK-NOT: hpc.detach
func.func @forward_only() -> tensor<f32> {
  %w = hpc.weight parameter ["w"] [] : tensor<f32>
  %0 = hpc.detach %w {refusal = "unknown"} : (tensor<f32>) -> tensor<f32>
  return %0 : tensor<f32>
}
