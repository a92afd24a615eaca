// RUN: hpc-opt %s --hpc-propagate | FileCheck %s

!rows = tensor<4x2xf32, #hpc.sharding<[[0], []]>>
module attributes {hpc.mesh = #hpc.mesh<["dp"], [2]>} {
  // Two partial sums are added first, and then reduced straight to the model's split.
  // CHECK-LABEL: @one_reduction
  // CHECK-NOT: hpc.reshard
  // CHECK: %[[SUM:.*]] = hpc.binary add {{.*}} -> tensor<2x2xf32, #hpc.sharding<{{\[}}[], []], sum [0]>>
  // CHECK-NEXT: hpc.reshard %[[SUM]] {{.*}} -> tensor<2x2xf32, #hpc.sharding<{{\[}}[], [0]]>>
  // CHECK-NEXT: return
  func.func @one_reduction(%a: !rows, %b: !rows, %model: tensor<2x2xf32, #hpc.sharding<[[], [0]]>>) -> tensor<2x2xf32> {
    %0 = hpc.contract %a, %b : (!rows, !rows) -> tensor<2x2xf32>
    %1 = hpc.contract %b, %a : (!rows, !rows) -> tensor<2x2xf32>
    %2 = hpc.binary add %0, %1 : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
    %3 = hpc.constrain_like %2, %model : (tensor<2x2xf32>, tensor<2x2xf32, #hpc.sharding<[[], [0]]>>) -> tensor<2x2xf32>
    return %3 : tensor<2x2xf32>
  }

  // CHECK-LABEL: @whole_scalar_counts_once
  // CHECK: hpc.reshard %arg1 : (tensor<f32>) -> tensor<f32, #hpc.sharding<[], sum [0]>>
  func.func @whole_scalar_counts_once(%a: !rows, %b: tensor<f32>) -> tensor<f32> {
    %0 = hpc.reduce sum %a [0, 1] : (!rows) -> tensor<f32>
    %1 = hpc.binary add %0, %b : (tensor<f32>, tensor<f32>) -> tensor<f32>
    return %1 : tensor<f32>
  }
}
