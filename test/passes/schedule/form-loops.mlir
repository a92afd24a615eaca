// RUN: hpc-opt %s --hpc-form-loops | FileCheck %s

module attributes {hpc.mesh = #hpc.mesh<["dp", "microbatch"], [2, 3]>} {
  // The ranks meet once, after the loop, and 16-bit floats add up in f32.
  // CHECK-LABEL: @accumulates
  // CHECK: hpc.repeat(%{{.*}}) with(%arg0) : (tensor<2xf32>, tensor<6xbf16>)
  // CHECK: hpc.local_slice
  // CHECK: hpc.binary add
  // CHECK-NEXT: hpc.yield
  // CHECK: hpc.all_reduce sum %{{.*}} over [0] :
  func.func @accumulates(%x: tensor<6xbf16>) -> tensor<2xbf16> {
    %0 = hpc.local_slice %x over [1] dim 0 : (tensor<6xbf16>) -> tensor<2xbf16>
    %1 = hpc.all_reduce sum %0 over [0, 1] : (tensor<2xbf16>) -> tensor<2xbf16>
    return %1 : tensor<2xbf16>
  }

  // CHECK-LABEL: @statistic_comes_first
  // CHECK: %[[MAX:.*]] = hpc.repeat
  // CHECK: hpc.binary max
  // CHECK: hpc.repeat(%{{.*}}) with(%arg0, %[[MAX]])
  // CHECK: hpc.local_slice
  // CHECK: hpc.binary sub
  // CHECK: hpc.collect
  func.func @statistic_comes_first(%x: tensor<6xf32>) -> tensor<6xf32> {
    %0 = hpc.local_slice %x over [1] dim 0 : (tensor<6xf32>) -> tensor<2xf32>
    %1 = hpc.all_reduce max %0 over [1] : (tensor<2xf32>) -> tensor<2xf32>
    %2 = hpc.binary sub %0, %1 : (tensor<2xf32>, tensor<2xf32>) -> tensor<2xf32>
    %3 = hpc.all_gather %2 over [1] dim 0 : (tensor<2xf32>) -> tensor<6xf32>
    return %3 : tensor<6xf32>
  }
}
