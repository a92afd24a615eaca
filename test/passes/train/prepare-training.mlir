// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-prepare-training="freeze=a.*" | FileCheck %s

// CHECK-LABEL: @masters_are_f32
// CHECK-SAME: hpc.loss
// CHECK: hpc.weight parameter ["a.weight"] [] {frozen} : tensor<bf16>
// CHECK: %[[B:.*]] = hpc.weight parameter ["b"] [] {stored = bf16} : tensor<f32>
// CHECK: hpc.cast %[[B]] : (tensor<f32>) -> tensor<bf16>
func.func @masters_are_f32() -> (tensor<bf16> {hpc.name = "output0"}) {
  %a = hpc.weight parameter ["a.weight"] [] : tensor<bf16>
  %b = hpc.weight parameter ["b"] [] : tensor<bf16>
  %0 = hpc.binary mul %a, %b : (tensor<bf16>, tensor<bf16>) -> tensor<bf16>
  return %0 : tensor<bf16>
}

// -----

// expected-error @unknown {{needs a scalar loss}}
func.func @no_scalar() -> (tensor<2xf32> {hpc.name = "loss"}) {
  %a = hpc.weight parameter ["a.weight"] [2] : tensor<2xf32>
  return %a : tensor<2xf32>
}

// -----

// expected-error @unknown {{nothing to train}}
func.func @all_frozen() -> (tensor<f32> {hpc.name = "loss"}) {
  %a = hpc.weight parameter ["a.weight"] [] : tensor<f32>
  return %a : tensor<f32>
}

// -----

// expected-error @unknown {{'a.*' matches no parameter that the model uses; those are b}}
func.func @no_match() -> (tensor<f32> {hpc.name = "loss"}) {
  %b = hpc.weight parameter ["b"] [] : tensor<f32>
  return %b : tensor<f32>
}
