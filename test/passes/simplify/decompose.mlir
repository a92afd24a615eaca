// RUN: hpc-opt %s --hpc-decompose | FileCheck %s

// CHECK-LABEL: @softmax_in_f32
// CHECK: hpc.reduce max {{.*}} -> tensor<2xf32>
// CHECK: hpc.unary exp
// CHECK: hpc.reduce sum
// CHECK: hpc.binary div
// CHECK: hpc.cast {{.*}} -> tensor<2x5xbf16>
func.func @softmax_in_f32(%x: tensor<2x5xbf16>) -> tensor<2x5xbf16> {
  %0 = hpc.softmax %x dim 1 : (tensor<2x5xbf16>) -> tensor<2x5xbf16>
  return %0 : tensor<2x5xbf16>
}

// CHECK-LABEL: @loss_checks_its_labels
// CHECK: hpc.check_range %arg1 in 0 to 5 {ignored = -100
// CHECK-NOT: hpc.cross_entropy
func.func @loss_checks_its_labels(%x: tensor<2x5xf32>, %labels: tensor<2xi64>) -> tensor<2xf32> {
  %0 = hpc.cross_entropy %x, %labels {ignored = -100} : (tensor<2x5xf32>, tensor<2xi64>) -> tensor<2xf32>
  return %0 : tensor<2xf32>
}
