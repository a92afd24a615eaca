// RUN: hpc-opt %s --hpc-regather-weights | FileCheck %s

!shard = tensor<1x2xf32>
!t = tensor<2x2xf32>
module attributes {hpc.mesh = #hpc.mesh<["dp_shard"], [2]>} {
  // Neighbours share a gather; a use after another weight's gets its own.
  // CHECK-LABEL: @uses
  // CHECK: hpc.all_gather %[[A:[0-9]+]]
  // CHECK-NEXT: hpc.matmul
  // CHECK-NEXT: hpc.matmul
  // CHECK-NEXT: hpc.all_gather
  // CHECK-NEXT: hpc.matmul
  // CHECK-NEXT: hpc.all_gather %[[A]]
  func.func @uses(%x: !t) -> !t {
    %a = hpc.weight parameter ["a"] [2, 2] {sharding = #hpc.sharding<[[0], []]>} : !shard
    %b = hpc.weight parameter ["b"] [2, 2] {sharding = #hpc.sharding<[[0], []]>} : !shard
    %0 = hpc.all_gather %a over [0] dim 0 : (!shard) -> !t
    %1 = hpc.all_gather %b over [0] dim 0 : (!shard) -> !t
    %2 = hpc.matmul %x, %0 : (!t, !t) -> !t
    %3 = hpc.matmul %2, %0 : (!t, !t) -> !t
    %4 = hpc.matmul %3, %1 : (!t, !t) -> !t
    %5 = hpc.matmul %4, %0 : (!t, !t) -> !t
    return %5 : !t
  }

  // CHECK-LABEL: @travels_narrow
  // CHECK: hpc.all_gather {{.*}} -> tensor<2x2xbf16>
  func.func @travels_narrow() -> tensor<2x2xbf16> {
    %a = hpc.weight parameter ["a"] [2, 2] {sharding = #hpc.sharding<[[0], []]>} : !shard
    %0 = hpc.all_gather %a over [0] dim 0 : (!shard) -> !t
    %1 = hpc.cast %0 : (!t) -> tensor<2x2xbf16>
    return %1 : tensor<2x2xbf16>
  }
}
