// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-differentiate --canonicalize | FileCheck %s

// A gradient is made in its weight's layout, and the input's is a separate op.
// CHECK-LABEL: @linear
// CHECK: %[[V:.*]] = hpc.weight parameter ["v"]
// CHECK: %[[W:.*]] = hpc.weight parameter ["w"]
// CHECK: hpc.matmul %{{.*}}, %[[W]] : {{.*}} -> tensor<2x4xf32>
// CHECK: %[[DW:.*]] = hpc.contract %{{.*}}, %[[V]] : {{.*}} -> tensor<3x4xf32>
// CHECK: %[[G:.*]] = hpc.constrain_like %[[DW]], %[[W]]
// CHECK: %[[NORM:.*]] = hpc.unary sqrt
// CHECK: hpc.update %[[W]], %[[G]], %[[NORM]]
// CHECK: hpc.update %[[V]]
func.func @linear() -> (tensor<f32> {hpc.loss}) {
  %v = hpc.weight parameter ["v"] [2, 4] : tensor<2x4xf32>
  %w = hpc.weight parameter ["w"] [3, 4] : tensor<3x4xf32>
  %0 = hpc.transpose %w [1, 0] : (tensor<3x4xf32>) -> tensor<4x3xf32>
  %1 = hpc.matmul %v, %0 : (tensor<2x4xf32>, tensor<4x3xf32>) -> tensor<2x3xf32>
  %2 = hpc.reduce sum %1 [0, 1] : (tensor<2x3xf32>) -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

// CHECK-LABEL: @frozen_and_detached
// CHECK: %[[W:.*]] = hpc.weight parameter ["w"]
// CHECK-NOT: hpc.detach
// CHECK: hpc.update %[[W]]
// CHECK-NOT: hpc.update
func.func @frozen_and_detached() -> (tensor<f32> {hpc.loss}) {
  %w = hpc.weight parameter ["w"] [] : tensor<f32>
  %f = hpc.weight parameter ["f"] [] {frozen} : tensor<f32>
  %d = hpc.weight parameter ["d"] [] : tensor<f32>
  %0 = hpc.detach %d : (tensor<f32>) -> tensor<f32>
  %1 = hpc.binary mul %w, %f : (tensor<f32>, tensor<f32>) -> tensor<f32>
  %2 = hpc.binary mul %1, %0 : (tensor<f32>, tensor<f32>) -> tensor<f32>
  return %2 : tensor<f32>
}

// -----

// CHECK-LABEL: @slices_are_joined
// CHECK: hpc.concat %{{.*}}, %{{.*}}, %{{.*}} dim 0 : (tensor<2xf32>, tensor<1xf32>, tensor<2xf32>)
// CHECK-NOT: hpc.concat
func.func @slices_are_joined() -> (tensor<f32> {hpc.loss}) {
  %w = hpc.weight parameter ["w"] [5] : tensor<5xf32>
  %0 = hpc.slice %w dim 0 start 0 size 2 : (tensor<5xf32>) -> tensor<2xf32>
  %1 = hpc.slice %w dim 0 start 3 size 2 : (tensor<5xf32>) -> tensor<2xf32>
  %2 = hpc.binary mul %0, %1 : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
  %3 = hpc.reduce sum %2 [0] : (tensor<2xf32>) -> tensor<f32>
  return %3 : tensor<f32>
}

// -----

func.func @all_are_reported() -> (tensor<f32> {hpc.loss}) {
  %w = hpc.weight parameter ["w"] [] : tensor<f32>
  // expected-error @below {{cannot train through this: a custom backward}}
  %0 = hpc.detach %w {refusal = "a custom backward"} : (tensor<f32>) -> tensor<f32>
  // expected-error @below {{aten::lgamma.default has no derivative}}
  %1 = hpc.aten "aten::lgamma.default"(%0) {arguments = "[]"} : (tensor<f32>) -> tensor<f32>
  return %1 : tensor<f32>
}
