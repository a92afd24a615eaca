// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-alias-weights | FileCheck %s

// Names tie weights; equal shapes do not.
// CHECK-LABEL: @tied
// CHECK-NEXT: %[[W:.*]] = hpc.weight parameter ["layers.2.weight", "layers.3.inner.weight"]
// CHECK-NEXT: %[[OWN:.*]] = hpc.weight parameter ["layers.3.proj.weight"]
// CHECK-NEXT: return %[[W]], %[[W]], %[[OWN]]
!t = tensor<2xf32>
func.func @tied() -> (!t, !t, !t) {
  %0 = hpc.weight parameter ["layers.2.weight"] [2] : !t
  %1 = hpc.weight parameter ["layers.3.inner.weight", "layers.2.weight"] [2] : !t
  %2 = hpc.weight parameter ["layers.3.proj.weight"] [2] : !t
  return %0, %1, %2 : !t, !t, !t
}

// -----

func.func @contradiction() {
  %0 = hpc.weight parameter ["a"] [2] : tensor<2xf32>
  // expected-error @below {{are one by their names, but differ}}
  %1 = hpc.weight parameter ["a"] [3] : tensor<3xf32>
  return
}
