// RUN: hpc-opt %s --hpc-propagate 2>%t | FileCheck %s
// RUN: FileCheck %s --check-prefix=WARNING < %t

module attributes {hpc.mesh = #hpc.mesh<["tp"], [2]>} {
  // The bias is added after the sum, so once.
  // CHECK-LABEL: @row_parallel
  // CHECK: hpc.weight {{.*}} : tensor<8x3xf32, #hpc.sharding<{{\[}}[0], []]>>
  // CHECK: hpc.matmul {{.*}} -> tensor<4x3xf32, #hpc.sharding<{{\[}}[], []], sum [0]>>
  // CHECK-NEXT: hpc.reshard {{.*}} -> tensor<4x3xf32>
  // CHECK-NEXT: hpc.binary add
  func.func @row_parallel(%x: tensor<4x8xf32>, %bias: tensor<4x3xf32>) -> tensor<4x3xf32> {
    %w = hpc.weight parameter ["w"] [8, 3] : tensor<8x3xf32>
    %0 = hpc.constrain %x <[[], [0]]> on [0] : (tensor<4x8xf32>) -> tensor<4x8xf32>
    %1 = hpc.matmul %0, %w : (tensor<4x8xf32>, tensor<8x3xf32>) -> tensor<4x3xf32>
    %2 = hpc.binary add %1, %bias : (tensor<4x3xf32>, tensor<4x3xf32>) -> tensor<4x3xf32>
    return %2 : tensor<4x3xf32>
  }

  // Two ranks split 4 heads of 3, but not 3 heads of 4.
  // CHECK-LABEL: @compound_dimension
  // CHECK: hpc.reshape {{.*}} -> tensor<4x3xf32, #hpc.sharding<{{\[}}[0], []]>>
  // CHECK: hpc.reshape {{.*}} : (tensor<12xf32>) -> tensor<3x4xf32>
  func.func @compound_dimension(%x: tensor<12xf32>) -> (tensor<4x3xf32>, tensor<3x4xf32>) {
    %0 = hpc.constrain %x <[[0]]> on [0] : (tensor<12xf32>) -> tensor<12xf32>
    %1 = hpc.reshape %0 : (tensor<12xf32>) -> tensor<4x3xf32>
    %2 = hpc.reshape %0 : (tensor<12xf32>) -> tensor<3x4xf32>
    return %1, %2 : tensor<4x3xf32>, tensor<3x4xf32>
  }

  // WARNING: aten::cumsum.default has no sharding rule and runs replicated; 16 bytes are gathered
  // CHECK-LABEL: @no_rule
  // CHECK: hpc.aten {{.*}} : (tensor<4xf32>) -> tensor<4xf32>
  func.func @no_rule(%x: tensor<4xf32>) -> tensor<4xf32> {
    %0 = hpc.constrain %x <[[0]]> on [0] : (tensor<4xf32>) -> tensor<4xf32>
    %1 = hpc.aten "aten::cumsum.default"(%0) {arguments = "[]"} : (tensor<4xf32>) -> tensor<4xf32>
    return %1 : tensor<4xf32>
  }
}
