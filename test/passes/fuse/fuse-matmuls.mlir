// RUN: hpc-opt %s --hpc-fuse-matmuls | FileCheck %s

!t = tensor<2x2xf32>
!half = tensor<2x2xbf16>

// CHECK-LABEL: @rounds_the_weight
// CHECK-NOT: hpc.cast
// CHECK: hpc.fused_matmul {{.*}} : (tensor<2x2xbf16>, tensor<2x2xf32>) -> tensor<2x2xbf16>
func.func @rounds_the_weight(%x: !half) -> !half {
  %w = hpc.weight parameter ["w"] [2, 2] : !t
  %0 = hpc.cast %w : (!t) -> !half
  %1 = hpc.transpose %0 [1, 0] : (!half) -> !half
  %2 = hpc.matmul %x, %1 : (!half, !half) -> !half
  return %2 : !half
}

// An input is not overwritten.
// CHECK-LABEL: @sums_in_place
// CHECK: %[[FIRST:.*]] = hpc.fused_matmul %arg0, %arg0 :
// CHECK: %[[SUM:.*]] = hpc.fused_matmul %{{.*}}, %arg0, %[[FIRST]] :
// CHECK: hpc.binary add %arg1, %[[SUM]]
func.func @sums_in_place(%x: !t, %y: !t) -> !t {
  %0 = hpc.matmul %x, %x : (!t, !t) -> !t
  %1 = hpc.contract %x, %x : (!t, !t) -> !t
  %2 = hpc.binary add %0, %1 : (!t, !t) -> !t
  %3 = hpc.binary add %y, %2 : (!t, !t) -> !t
  return %3 : !t
}
