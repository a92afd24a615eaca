// RUN: hpc-opt %s --hpc-join-windows | FileCheck %s

// CHECK-LABEL: @tiles_stay
// CHECK-COUNT-2: hpc.weight {{.*}}offsets
func.func @tiles_stay() -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = hpc.weight parameter ["w"] [4] {offsets = array<i64: 0>, sizes = array<i64: 2>} : tensor<2xf32>
  %1 = hpc.weight parameter ["w"] [4] {offsets = array<i64: 2>, sizes = array<i64: 2>} : tensor<2xf32>
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}

// An overlap and a gap of the same size.
// CHECK-LABEL: @others_are_sliced
// CHECK-NEXT: %[[W:.*]] = hpc.weight parameter ["w"] [4] : tensor<4xf32>
// CHECK-NEXT: hpc.slice %[[W]] dim 0 start 0 size 2
// CHECK-NEXT: hpc.slice %[[W]] dim 0 start 1 size 2
func.func @others_are_sliced() -> (tensor<2xf32>, tensor<2xf32>) {
  %0 = hpc.weight parameter ["w"] [4] {offsets = array<i64: 0>, sizes = array<i64: 2>} : tensor<2xf32>
  %1 = hpc.weight parameter ["w"] [4] {offsets = array<i64: 1>, sizes = array<i64: 2>} : tensor<2xf32>
  return %0, %1 : tensor<2xf32>, tensor<2xf32>
}
