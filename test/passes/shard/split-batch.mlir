// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-split-batch --hpc-propagate | FileCheck %s

// Positions that all rows share stay whole, and the weight is spread over the
// dimension that needs no padding.
// CHECK-LABEL: @batch(
// CHECK-SAME: tensor<1x3xf32>, %arg1: tensor<4x3xf32, #hpc.sharding<{{\[}}[0], []]>>
// CHECK: hpc.reshard %arg1 {{.*}} -> tensor<4x3xf32, #hpc.sharding<{{\[}}[0, 1], []]>>
// CHECK: hpc.weight {{.*}} tensor<3x2xf32, #hpc.sharding<{{\[}}[], [0]]>>
module attributes {hpc.mesh = #hpc.mesh<["dp_shard", "microbatch"], [2, 2]>} {
  func.func @batch(%positions: tensor<1x3xf32>, %x: tensor<4x3xf32>) -> tensor<4x2xf32> {
    %w = hpc.weight parameter ["w"] [3, 2] : tensor<3x2xf32>
    %0 = hpc.matmul %x, %w : (tensor<4x3xf32>, tensor<3x2xf32>) -> tensor<4x2xf32>
    return %0 : tensor<4x2xf32>
  }
}

// -----

// expected-error @unknown {{the batch of 6 is not divisible by --dp 2 x --microbatches 2}}
module attributes {hpc.mesh = #hpc.mesh<["dp", "microbatch"], [2, 2]>} {
  func.func @uneven(%x: tensor<6xf32>) -> tensor<6xf32> {
    return %x : tensor<6xf32>
  }
}
