// RUN: hpc-opt %s --train --pp 2 --split 0,1 --microbatches 2 --emit ranks | FileCheck %s

// Layers 0 and 2 name one tensor, and so do layers 1 and 2.

// Stage 0 has a copy of the first. It adds the other stage's gradient to its
// own, once a step, and hands the sum back.
// CHECK-LABEL: @forward_stage0
// CHECK: %[[COPY:.*]] = hpc.weight parameter ["first", "last.first"]
// CHECK-NOT: hpc.weight
// CHECK: %[[OWN:.*]] = hpc.repeat
// CHECK: hpc.yield
// CHECK: %[[OTHER:.*]] = hpc.receive from 1 : tensor<3x3xf32>
// CHECK: %[[SUM:.*]] = hpc.binary add %[[OTHER]], %[[OWN]]
// CHECK: hpc.send %[[SUM]] to 1
// CHECK: hpc.update %[[COPY]], %[[SUM]]
// CHECK-NOT: hpc.update

// Stage 1 has one buffer and one update for the second.
// CHECK-LABEL: @forward_stage1
// CHECK: %[[INNER:.*]] = hpc.weight parameter ["second", "last.second"]
// CHECK: %[[COPY:.*]] = hpc.weight parameter ["first", "last.first"]
// CHECK-NOT: hpc.weight
// CHECK: hpc.yield
// CHECK: %[[SUM:.*]] = hpc.receive from 0 : tensor<3x3xf32>
// CHECK-DAG: hpc.update %[[COPY]], %[[SUM]]
// CHECK-DAG: hpc.update %[[INNER]]
// CHECK-NOT: hpc.update
!x = tensor<4x3xf32>
!w = tensor<3x3xf32>
#layer1 = loc(fused<{layer = 1}>[unknown])
#layer2 = loc(fused<{layer = 2}>[unknown])
func.func @forward(%x: !x {hpc.name = "x"}) -> (tensor<f32> {hpc.name = "loss"})
    attributes {hpc.layers = [["a", "Linear"], ["b", "Linear"], ["last", "Both"]]} {
  %first = hpc.weight parameter ["first"] [3, 3] : !w
  %0 = hpc.matmul %x, %first : (!x, !w) -> !x
  %second = hpc.weight parameter ["second"] [3, 3] : !w
  %1 = hpc.matmul %0, %second : (!x, !w) -> !x loc(#layer1)
  %again = hpc.weight parameter ["second", "last.second"] [3, 3] : !w
  %2 = hpc.matmul %1, %again : (!x, !w) -> !x loc(#layer2)
  %tied = hpc.weight parameter ["first", "last.first"] [3, 3] : !w
  %3 = hpc.matmul %2, %tied : (!x, !w) -> !x loc(#layer2)
  %4 = hpc.reduce sum %3 [0, 1] : (!x) -> tensor<f32> loc(#layer2)
  return %4 : tensor<f32>
}
