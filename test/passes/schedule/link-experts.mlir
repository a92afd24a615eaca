// RUN: hpc-opt %s --hpc-link-experts | FileCheck %s

!t = tensor<2x2xf32>
!ids = tensor<2x2xi64>
!a = tensor<2x2x6xf32>
!b = tensor<2x3x2xf32>
// CHECK: %output, %kept = hpc.moe {{.*}} -> (tensor<2x2xf32>, tensor<4x6xf32>)
// CHECK: hpc.moe_backward eio halves swiglu %arg0, {{.*}} for %output kept %kept :
// Other tokens, and then another limit.
// CHECK: hpc.moe_backward {{.*}} for %output :
// CHECK: hpc.moe_backward {{.*}} for %output {limit
func.func @f(%x: !t, %ids: !ids, %w: !t, %a: !a, %b: !b) {
  %y = hpc.moe eio halves swiglu %x, %ids, %w by (%a, %b) : (!t, !ids, !t, !a, !b) -> !t
  %0:2 = hpc.moe_backward eio halves swiglu %x, %ids, %w by (%a, %b) for %y
      : (!t, !ids, !t, !a, !b, !t) -> (!t, !t)
  %1:2 = hpc.moe_backward eio halves swiglu %y, %ids, %w by (%a, %b) for %y
      : (!t, !ids, !t, !a, !b, !t) -> (!t, !t)
  %2:2 = hpc.moe_backward eio halves swiglu %x, %ids, %w by (%a, %b) for %y {limit = 1.0 : f32}
      : (!t, !ids, !t, !a, !b, !t) -> (!t, !t)
  return
}
