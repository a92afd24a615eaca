// RUN: hpc-opt %s --hpc-split-step | FileCheck %s

// CHECK-LABEL: @step({{.*}}) -> (tensor<f32> {hpc.loss})
// CHECK-NOT: hpc.unary exp
// CHECK: hpc.update
// CHECK-LABEL: @step_outputs
// CHECK-SAME: hpc.evaluates = @step
// CHECK: hpc.unary exp
// CHECK-NOT: hpc.update
func.func @step(%x: tensor<f32>) -> (tensor<f32>, tensor<f32> {hpc.loss}) {
  %w = hpc.weight parameter ["w"] [] : tensor<f32>
  %0 = hpc.unary exp %w : (tensor<f32>) -> tensor<f32>
  %1 = hpc.binary mul %w, %x : (tensor<f32>, tensor<f32>) -> tensor<f32>
  hpc.update %w, %x, %x, %1 : tensor<f32>, tensor<f32>, tensor<f32>, tensor<f32>
  return %0, %1 : tensor<f32>, tensor<f32>
}
