// RUN: hpc-opt %s --hpc-assign-stages=stages=2 | FileCheck %s -DCUTS="0, 4"
// RUN: hpc-opt %s --hpc-assign-stages="stages=2 split=uniform" | FileCheck %s -DCUTS="0, 2"
// RUN: hpc-opt %s --hpc-assign-stages="stages=2 virtual-stages=2 split=uniform" | FileCheck %s -DCUTS="0, 1, 2, 3"
// RUN: hpc-opt %s --hpc-assign-stages="stages=2 split=layer:^LOCAL" | FileCheck %s -DCUTS="0, 1"
// RUN: hpc-opt %s --hpc-assign-stages="stages=2 split=0,3,5" | FileCheck %s -DCUTS="0, 3"
// CHECK: hpc.cuts = array<i64: [[CUTS]]>

// RUN: hpc-opt %s --hpc-assign-stages="stages=2 split=fine" --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s --check-prefix=FINE
// FINE: hpc.cuts = array<i64: 0, 5>
// FINE-SAME: ["l.4", "Block"], ["l.4", "Block"]]
// FINE: hpc.matmul %3, {{.*}}layer = 4
// FINE: hpc.matmul %4, {{.*}}layer = 5

// RUN: not hpc-opt %s --hpc-assign-stages=stages=6 2>&1 | FileCheck %s --check-prefix=ERROR -DWHY="more than the model's 5 layers"
// RUN: not hpc-opt %s --hpc-assign-stages="stages=2 split=layer:conv" 2>&1 | FileCheck %s --check-prefix=ERROR -DWHY="matches no layer"
// RUN: not hpc-opt %s --hpc-assign-stages="stages=2 split=layer:block" 2>&1 | FileCheck %s --check-prefix=ERROR -DWHY="matches 3 layers, which do not divide"
// RUN: not hpc-opt %s --hpc-assign-stages="stages=3 split=0,3,2" 2>&1 | FileCheck %s --check-prefix=ERROR -DWHY="must increase from 0"
// RUN: not hpc-opt %s --hpc-assign-stages="stages=3 split=0,3" 2>&1 | FileCheck %s --check-prefix=ERROR -DWHY="begins 2 parts"
// ERROR: [[WHY]]
// ERROR: 4: l.4 (Block)

// The last layer, with the head, is the dearest.
!t = tensor<8x8xf32>
func.func @model(%x: !t, %head: tensor<8x64xf32>) -> tensor<8x64xf32> attributes {hpc.layers = [
    ["l.0", "Local"], ["l.1", "Local"], ["l.2", "Block"], ["l.3", "Block"], ["l.4", "Block"]]} {
  %0 = hpc.matmul %x, %x : (!t, !t) -> !t loc(fused<{layer = 0}>[unknown])
  %1 = hpc.matmul %0, %x : (!t, !t) -> !t loc(fused<{layer = 1}>[unknown])
  %2 = hpc.matmul %1, %x : (!t, !t) -> !t loc(fused<{layer = 2}>[unknown])
  %3 = hpc.matmul %2, %x : (!t, !t) -> !t loc(fused<{layer = 3}>[unknown])
  %4 = hpc.matmul %3, %x : (!t, !t) -> !t loc(fused<{layer = 4}>[unknown])
  %5 = hpc.matmul %4, %head : (!t, tensor<8x64xf32>) -> tensor<8x64xf32> loc(fused<{layer = 4}>[unknown])
  return %5 : tensor<8x64xf32>
}
