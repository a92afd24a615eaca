// RUN: hpc-opt %s --split-input-file --verify-diagnostics --verify-roundtrip | FileCheck %s

!x = tensor<2x3x8xbf16>
!ids = tensor<2x3x2xi64>
!w = tensor<2x3x2xf32>
!gate = tensor<4x5x8xf32>
!down = tensor<4x8x5xf32>
!kept = tensor<12x10xbf16>
// CHECK: %output, %kept = hpc.moe eoi apart gptoss {{.*}} {limit = 7.{{0*}}e+00 : f32}
// CHECK: hpc.moe_backward {{.*}} for %output kept %kept onto(%arg3, %arg3, %arg4)
func.func @f(%x: !x, %ids: !ids, %w: !w, %gate: !gate, %down: !down) {
  %y, %kept = hpc.moe eoi apart gptoss %x, %ids, %w by (%gate, %gate, %down) {limit = 7.0 : f32}
      : (!x, !ids, !w, !gate, !gate, !down) -> (!x, !kept)
  %0:5 = hpc.moe_backward eoi apart gptoss %x, %ids, %w by (%gate, %gate, %down)
      for %y kept %kept onto (%gate, %gate, %down)
      : (!x, !ids, !w, !gate, !gate, !down, !x, !kept, !gate, !gate, !down) -> (!x, !w, !gate, !gate, !down)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<4x2xi64>, %w: tensor<3x2xf32>, %a: tensor<4x8x10xf32>, %b: tensor<4x5x8xf32>) {
  // expected-error @below {{needs tokens [..., H] and ids [..., K]}}
  %0 = hpc.moe eio halves swiglu %x, %ids, %w by (%a, %b)
      : (tensor<3x8xf32>, tensor<4x2xi64>, tensor<3x2xf32>, tensor<4x8x10xf32>, tensor<4x5x8xf32>) -> (tensor<3x8xf32>)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<3x2xi64>, %w: tensor<3x2xbf16>, %a: tensor<4x8x10xf32>, %b: tensor<4x5x8xf32>) {
  // expected-error @below {{expected weights of 'tensor<3x2xf32>'}}
  %0 = hpc.moe eio halves swiglu %x, %ids, %w by (%a, %b)
      : (tensor<3x8xf32>, tensor<3x2xi64>, tensor<3x2xbf16>, tensor<4x8x10xf32>, tensor<4x5x8xf32>) -> (tensor<3x8xf32>)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<3x2xi64>, %w: tensor<3x2xf32>, %a: tensor<4x8x10xf32>) {
  // expected-error @below {{needs gate and up, a down of three dimensions}}
  %0 = hpc.moe eio halves swiglu %x, %ids, %w by (%a)
      : (tensor<3x8xf32>, tensor<3x2xi64>, tensor<3x2xf32>, tensor<4x8x10xf32>) -> (tensor<3x8xf32>)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<3x2xi64>, %w: tensor<3x2xf32>, %a: tensor<4x8x10xf32>, %b: tensor<4x5x8xf32>) {
  // expected-error @below {{expected experts of 'tensor<4x16x8xf32>', got 'tensor<4x8x10xf32>'}}
  %0 = hpc.moe eoi halves swiglu %x, %ids, %w by (%a, %b)
      : (tensor<3x8xf32>, tensor<3x2xi64>, tensor<3x2xf32>, tensor<4x8x10xf32>, tensor<4x5x8xf32>) -> (tensor<3x8xf32>)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<3x2xi64>, %w: tensor<3x2xf32>, %a: tensor<4x8x10xf32>, %b: tensor<4x5x8xf32>) {
  // expected-error @below {{uses mesh axis 0, but the mesh has 0 axes}}
  %0 = hpc.moe eio halves swiglu %x, %ids, %w by (%a, %b) {axes = array<i64: 0>}
      : (tensor<3x8xf32>, tensor<3x2xi64>, tensor<3x2xf32>, tensor<4x8x10xf32>, tensor<4x5x8xf32>) -> (tensor<3x8xf32>)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<3x2xi64>, %w: tensor<3x2xf32>, %a: tensor<4x8x10xf32>, %b: tensor<4x5x8xf32>) {
  // expected-error @below {{expected an output of 'tensor<3x8xf32>'}}
  %0 = hpc.moe eio halves swiglu %x, %ids, %w by (%a, %b)
      : (tensor<3x8xf32>, tensor<3x2xi64>, tensor<3x2xf32>, tensor<4x8x10xf32>, tensor<4x5x8xf32>) -> (tensor<3x8xbf16>)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<3x2xi64>, %w: tensor<3x2xf32>, %a: tensor<4x8x10xf32>, %b: tensor<4x5x8xf32>) {
  // expected-error @below {{expected kept rows of 'tensor<6x10xf32>'}}
  %0:2 = hpc.moe eio halves swiglu %x, %ids, %w by (%a, %b)
      : (tensor<3x8xf32>, tensor<3x2xi64>, tensor<3x2xf32>, tensor<4x8x10xf32>, tensor<4x5x8xf32>) -> (tensor<3x8xf32>, tensor<3x8xf32>)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<3x2xi64>, %w: tensor<3x2xf32>, %a: tensor<4x8x10xf32>, %b: tensor<4x5x8xf32>) {
  // expected-error @below {{expected a gradient of 'tensor<3x8xf32>'}}
  %0:2 = hpc.moe_backward eio halves swiglu %x, %ids, %w by (%a, %b) for %w
      : (tensor<3x8xf32>, tensor<3x2xi64>, tensor<3x2xf32>, tensor<4x8x10xf32>, tensor<4x5x8xf32>, tensor<3x2xf32>) -> (tensor<3x8xf32>, tensor<3x2xf32>)
  return
}

// -----

func.func @f(%x: tensor<3x8xf32>, %ids: tensor<3x2xi64>, %w: tensor<3x2xf32>, %a: tensor<4x8x10xf32>, %b: tensor<4x5x8xf32>) {
  // expected-error @below {{needs a gradient for all of its experts or for none}}
  %0:3 = hpc.moe_backward eio halves swiglu %x, %ids, %w by (%a, %b) for %x
      : (tensor<3x8xf32>, tensor<3x2xi64>, tensor<3x2xf32>, tensor<4x8x10xf32>, tensor<4x5x8xf32>, tensor<3x8xf32>) -> (tensor<3x8xf32>, tensor<3x2xf32>, tensor<4x8x10xf32>)
  return
}
