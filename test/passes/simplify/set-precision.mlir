// RUN: hpc-opt %s --hpc-set-precision=precision=bf16 --canonicalize | FileCheck %s --check-prefix=BF16
// RUN: hpc-opt %s --hpc-set-precision=precision=f32 --canonicalize | FileCheck %s --check-prefix=F32

// BF16-LABEL: @wide
// BF16: hpc.matmul %arg0, %arg0 : {{.*}} -> tensor<2x2xf32>
// BF16: %[[W:.*]] = hpc.weight parameter ["w"] [2, 2] {stored = f32} : tensor<2x2xbf16>
// BF16: hpc.matmul %{{.*}}, %[[W]] : {{.*}} -> tensor<2x2xbf16>
func.func @wide(%x: tensor<2x2xf32>) -> tensor<2x2xf32> {
  %0 = hpc.matmul %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %w = hpc.weight parameter ["w"] [2, 2] : tensor<2x2xf32>
  %1 = hpc.matmul %0, %w : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  return %1 : tensor<2x2xf32>
}

// F32-LABEL: @narrow(%arg0: tensor<2x2xbf16>) -> tensor<2x2xf32>
// F32: %[[W:.*]] = hpc.weight parameter ["w"] [2, 2] {stored = bf16} : tensor<2x2xf32>
// F32: hpc.matmul %{{.*}}, %[[W]] : {{.*}} -> tensor<2x2xf32>
func.func @narrow(%x: tensor<2x2xbf16>) -> tensor<2x2xbf16> {
  %w = hpc.weight parameter ["w"] [2, 2] : tensor<2x2xbf16>
  %0 = hpc.matmul %x, %w : (tensor<2x2xbf16>, tensor<2x2xbf16>) -> tensor<2x2xbf16>
  return %0 : tensor<2x2xbf16>
}
