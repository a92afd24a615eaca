// RUN: hpc-opt %s | hpc-opt - | FileCheck %s

// CHECK: #hpc.mesh<["dp", "tp"], [2, 3]>
module attributes {hpc.mesh = #hpc.mesh<["dp", "tp"], [2, 3]>} {
  // CHECK: tensor<4x6xf32, #hpc.sharding<{{\[}}[0], []], max [1]>>
  func.func @placed(%x: tensor<4x6xf32, #hpc.sharding<[[0], []], max [1]>>) {
    // CHECK: hpc.reshard {{.*}} -> tensor<4x6xf32, #hpc.sharding<{{\[}}[], [1, 0]]>>
    %0 = hpc.reshard %x : (tensor<4x6xf32, #hpc.sharding<[[0], []], max [1]>>) -> tensor<4x6xf32, #hpc.sharding<[[], [1, 0]]>>
    // A rank holds 3 of 7 rows, the last rank's padded.
    // CHECK: hpc.weight parameter ["a", "b"] [7, 2]
    %1 = hpc.weight parameter ["a", "b"] [7, 2] {sharding = #hpc.sharding<[[1], []]>} : tensor<3x2xf32>
    // CHECK: hpc.all_gather %{{.*}} over [1] dim 0
    %2 = hpc.all_gather %1 over [1] dim 0 : (tensor<3x2xf32>) -> tensor<9x2xf32>
    return
  }
}
