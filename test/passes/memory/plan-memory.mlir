// RUN: hpc-opt %s --hpc-bufferize --hpc-plan-memory | FileCheck %s

// The third product reuses the first one's memory, but none reuses the input's.
// CHECK: exec.arena_bytes = 12884901888
// CHECK: exec.buffer at 0 :
// CHECK: exec.buffer at 4294967296 :
// CHECK: exec.buffer at 8589934592 :
// CHECK: exec.buffer at 4294967296 :
!m = tensor<32768x32768xf32>
func.func @forward(%x: !m) -> !m {
  %0 = hpc.matmul %x, %x : (!m, !m) -> !m
  %1 = hpc.matmul %0, %0 : (!m, !m) -> !m
  %2 = hpc.matmul %1, %1 : (!m, !m) -> !m
  return %2 : !m
}
