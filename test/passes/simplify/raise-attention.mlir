// RUN: hpc-opt %s --hpc-raise-attention | FileCheck %s

!qv = tensor<1x2x2x8xf32>
!kt = tensor<1x2x8x2xf32>
!scores = tensor<1x2x2x2xf32>
!mask = tensor<1x2x2x2xi1>

// CHECK-LABEL: @scaled_and_filled
// CHECK-NOT: hpc.matmul
// CHECK: hpc.attention %{{[0-9]+}}, %{{[0-9]+}}, %{{[0-9]+}} {causal, scale = 2.500000e-01 : f32}
// CHECK-NOT: hpc.matmul
func.func @scaled_and_filled(%q: !qv, %kt: !kt, %v: !qv) -> !qv {
  %four = hpc.constant dense<4.0> : !scores
  %hidden = hpc.constant dense<-1.0e9> : !scores
  %future = hpc.constant dense<[[false, true], [false, false]]> : tensor<2x2xi1>
  %mask = hpc.broadcast %future [2, 3] : (tensor<2x2xi1>) -> !mask
  %0 = hpc.matmul %q, %kt : (!qv, !kt) -> !scores
  %1 = hpc.binary div %0, %four : (!scores, !scores) -> !scores
  %2 = hpc.select %mask, %hidden, %1 : (!mask, !scores, !scores) -> !scores
  %3 = hpc.softmax %2 dim 3 : (!scores) -> !scores
  %4 = hpc.matmul %3, %v : (!scores, !qv) -> !qv
  return %4 : !qv
}

// The mask keeps its own small shape.
// CHECK-LABEL: @added_mask
// CHECK: hpc.attention {{.*}} tensor<1x1x1x2xf32>) ->
func.func @added_mask(%q: !qv, %kt: !kt, %v: !qv, %keys: tensor<2xf32>) -> !qv {
  %mask = hpc.broadcast %keys [3] : (tensor<2xf32>) -> !scores
  %0 = hpc.matmul %q, %kt : (!qv, !kt) -> !scores
  %1 = hpc.binary add %mask, %0 : (!scores, !scores) -> !scores
  %2 = hpc.softmax %1 dim 3 : (!scores) -> !scores
  %3 = hpc.matmul %2, %v : (!scores, !qv) -> !qv
  return %3 : !qv
}

// CHECK-LABEL: @weights_are_returned
// CHECK-NOT: hpc.attention
func.func @weights_are_returned(%q: !qv, %kt: !kt, %v: !qv) -> (!qv, !scores) {
  %0 = hpc.matmul %q, %kt : (!qv, !kt) -> !scores
  %1 = hpc.softmax %0 dim 3 : (!scores) -> !scores
  %2 = hpc.matmul %1, %v : (!scores, !qv) -> !qv
  return %2, %1 : !qv, !scores
}
