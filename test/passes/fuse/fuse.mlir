// RUN: hpc-opt %s --hpc-fuse | FileCheck %s

!m = tensor<64x64xf32>
!v = tensor<64xf32>

// The sum and the norm that reads it are one pass over each row.
// CHECK-LABEL: @residual_and_norm
// CHECK-NEXT: %0:4 = hpc.fused(%arg0, %arg1) rows 64
// CHECK-NOT: hpc.fused
func.func @residual_and_norm(%x: !m, %y: !m) -> (!m, !m) {
  %0 = hpc.binary add %x, %y : (!m, !m) -> !m
  %1 = hpc.binary mul %0, %0 : (!m, !m) -> !m
  %2 = hpc.reduce sum %1 [1] : (!m) -> !v
  %3 = hpc.unary rsqrt %2 : (!v) -> !v
  %4 = hpc.broadcast %3 [0] : (!v) -> !m
  %5 = hpc.binary mul %0, %4 : (!m, !m) -> !m
  return %0, %5 : !m, !m
}

// Each row needs the sums of all rows, so it waits for another kernel.
// CHECK-LABEL: @across_rows
// CHECK-COUNT-2: hpc.fused
func.func @across_rows(%x: !m) -> !m {
  %0 = hpc.reduce sum %x [1] : (!m) -> !v
  %1 = hpc.broadcast %0 [1] : (!v) -> !m
  %2 = hpc.binary div %x, %1 : (!m, !m) -> !m
  return %2 : !m
}

// CHECK-LABEL: @matmul_reads_a_view
// CHECK-NOT: hpc.fused
func.func @matmul_reads_a_view(%x: !m) -> !m {
  %0 = hpc.transpose %x [1, 0] : (!m) -> !m
  %1 = hpc.matmul %x, %0 : (!m, !m) -> !m
  return %1 : !m
}

// CHECK-LABEL: @output_is_contiguous
// CHECK-NEXT: hpc.fused
func.func @output_is_contiguous(%x: !m) -> !m {
  %0 = hpc.transpose %x [1, 0] : (!m) -> !m
  return %0 : !m
}
