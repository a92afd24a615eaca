// RUN: hpc-opt %s --hpc-fuse-experts | FileCheck %s
// RUN: hpc-opt %s --hpc-fuse-experts --hpc-bufferize | FileCheck %s --check-prefix=CALLS

!x = tensor<2x4xbf16>
!ids = tensor<2x1xi64>
!w = tensor<2x1xf32>
!a = tensor<2x6x4xf32>
!b = tensor<2x4x3xf32>
!ah = tensor<2x6x4xbf16>
!bh = tensor<2x4x3xbf16>

// CHECK-NOT: hpc.cast
// CHECK: %output = hpc.moe {{.*}} tensor<2x6x4xf32>, tensor<2x4x3xf32>) -> tensor<2x4xbf16>
// CHECK: %[[FIRST:[a-z_]*]]:2 = hpc.moe_backward {{.*}} for %output :
// CHECK: hpc.moe_backward {{.*}} for %output onto(%[[FIRST]]#0, %[[FIRST]]#1)
// CHECK-NOT: hpc.binary

// Gate, up and down are read, and their gradients written, where they lie.
// CALLS: exec.moe swiglu layer 0 over [] ins(
// CALLS-SAME: memref<2x4x3xf32, strided<[24, 1, 8]>>, memref<2x4x3xf32, strided<[24, 1, 8], offset: 4>>,
// CALLS-SAME: memref<2x3x4xf32, strided<[12, 1, 3]>>) outs(
// CALLS: exec.moe_backward
// CALLS: exec.moe_backward {{.*}} outs({{.*}} memref<2x4x3xf32, strided<[24, 1, 8], offset: 4>>, {{.*}} {accumulate
func.func @f(%x: !x, %ids: !ids, %w: !w) -> (!a, !b) {
  %a = hpc.weight parameter ["a"] [2, 6, 4] : !a
  %b = hpc.weight parameter ["b"] [2, 4, 3] : !b
  %ah = hpc.cast %a : (!a) -> !ah
  %bh = hpc.cast %b : (!b) -> !bh
  %y, %unread = hpc.moe eoi interleaved swiglu %x, %ids, %w by (%ah, %bh)
      : (!x, !ids, !w, !ah, !bh) -> (!x, tensor<2x6xbf16>)
  %0:4 = hpc.moe_backward eoi interleaved swiglu %x, %ids, %w by (%ah, %bh) for %y
      : (!x, !ids, !w, !ah, !bh, !x) -> (!x, !w, !a, !b)
  %1:4 = hpc.moe_backward eoi interleaved swiglu %0#0, %ids, %w by (%ah, %bh) for %y
      : (!x, !ids, !w, !ah, !bh, !x) -> (!x, !w, !a, !b)
  %da = hpc.binary add %0#2, %1#2 : (!a, !a) -> !a
  %db = hpc.binary add %1#3, %0#3 : (!b, !b) -> !b
  return %da, %db : !a, !b
}
