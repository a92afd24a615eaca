// RUN: hpc-opt %s --hpc-partition | FileCheck %s

!partial = tensor<4x6xf32, #hpc.sharding<[[], []], sum [0]>>
!rows = tensor<4x6xf32, #hpc.sharding<[[0], []]>>
!padded = tensor<5xf32, #hpc.sharding<[[0]]>>
!largest = tensor<f32, #hpc.sharding<[], max [0]>>

module attributes {hpc.mesh = #hpc.mesh<["tp"], [2]>} {
  // CHECK-LABEL: @boundary
  // CHECK-NEXT: hpc.reduce_scatter sum %arg0 over [0] dim 0 {{.*}} -> tensor<2x6xf32>
  // CHECK-NEXT: hpc.all_gather %0 over [0] dim 0 {{.*}} -> tensor<4x6xf32>
  func.func @boundary(%x: !partial) -> tensor<4x6xf32> {
    %0 = hpc.reshard %x : (!partial) -> !rows
    %1 = hpc.reshard %0 : (!rows) -> tensor<4x6xf32>
    return %1 : tensor<4x6xf32>
  }

  // CHECK-LABEL: @padding_is_masked
  // CHECK-SAME: tensor<3xf32> {hpc.whole = tensor<5xf32,
  // CHECK: %[[LOWEST:.*]] = hpc.constant dense<0xFF800000>
  // CHECK: %[[MASKED:.*]] = hpc.select %{{.*}}, %arg0, %[[LOWEST]]
  // CHECK: hpc.reduce max %[[MASKED]]
  // CHECK: hpc.all_reduce max
  func.func @padding_is_masked(%x: !padded) -> tensor<f32> {
    %0 = hpc.reduce max %x [0] : (!padded) -> !largest
    %1 = hpc.reshard %0 : (!largest) -> tensor<f32>
    return %1 : tensor<f32>
  }

  // CHECK-LABEL: @ids_follow_the_table
  // CHECK: %[[TABLE:.*]] = hpc.weight {{.*}} : tensor<2x6xf32>
  // CHECK: %[[IDS:.*]] = hpc.binary sub %arg0,
  // CHECK: hpc.gather %[[TABLE]], %[[IDS]]
  func.func @ids_follow_the_table(%ids: tensor<4xi64>) -> !partial {
    %table = hpc.weight parameter ["table"] [4, 6] : !rows
    %0 = hpc.gather %table, %ids : (!rows, tensor<4xi64>) -> !partial
    return %0 : !partial
  }
}
