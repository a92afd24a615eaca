// RUN: hpc-opt %s --hpc-split-stages=stages=3 | FileCheck %s

// A value passes through the stage that does not use it, and what depends only
// on inputs is computed again.
// CHECK-LABEL: @skip_stage0
// CHECK: hpc.phase forward of 0
// CHECK: hpc.binary mul
// CHECK-NEXT: hpc.phase transfer of 0
// CHECK-NEXT: hpc.send %{{.*}} to 1
// CHECK-NEXT: hpc.yield
// CHECK-LABEL: @skip_stage1
// CHECK-NOT: hpc.weight
// CHECK: schedule = array<i64: 0, 0, 1, 0, 0, 1, 1, 1>
// CHECK: %[[PASSING:.*]] = hpc.receive from 0
// CHECK-NEXT: hpc.phase transfer of 1
// CHECK-NEXT: hpc.send %[[PASSING]] to 2
// CHECK-LABEL: @skip_stage2
// CHECK: hpc.receive from 1
// CHECK-NEXT: hpc.phase forward of 2
// CHECK-NEXT: hpc.local_slice
// CHECK-NEXT: hpc.unary exp
!t = tensor<2xf32>
#last = loc(fused<{layer = 2}>[unknown])
module attributes {hpc.mesh = #hpc.mesh<["microbatch"], [2]>} {
  func.func @skip(%x: tensor<4xf32>) -> !t attributes {hpc.cuts = array<i64: 0, 1, 2>} {
    %w = hpc.weight parameter ["w"] [2] : !t
    %zero = hpc.constant dense<0.0> : !t
    %sum = hpc.repeat(%zero) with(%x, %w) : (!t, tensor<4xf32>, !t) -> !t {
    ^body(%so_far: !t, %all: tensor<4xf32>, %weight: !t):
      %0 = hpc.local_slice %all over [0] dim 0 : (tensor<4xf32>) -> !t
      %1 = hpc.unary exp %0 : (!t) -> !t
      %2 = hpc.binary mul %1, %weight : (!t, !t) -> !t
      %3 = hpc.binary sub %2, %1 : (!t, !t) -> !t loc(#last)
      %4 = hpc.binary add %so_far, %3 : (!t, !t) -> !t loc(#last)
      hpc.yield %4 : !t
    }
    return %sum : !t
  }
}
