// DEFINE: %{mesh} =
// DEFINE: %{place} = hpc-opt %s --hpc-form-mesh="%{mesh}" --hpc-place-experts
// DEFINE: %{ranks} = %{place} --hpc-differentiate --hpc-split-batch --hpc-propagate --hpc-partition --canonicalize --cse --hpc-link-experts

// Tokens travel, so no gradient of an expert is a partial sum over ep.
// REDEFINE: %{mesh} = dp=2 dp-shard=4 ep=2
// RUN: %{ranks} | FileCheck %s --check-prefix=EP
// EP: #hpc.mesh<["dp", "dp_shard", "dp_shard.ep"], [2, 2, 2]>
// EP: hpc.weight parameter ["gate_up"] {{.*}} tensor<1x8x12xf32>
// EP: %output, %kept = hpc.moe {{.*}} {axes = array<i64: 2>} : (tensor<1x8xf32>, {{.*}} tensor<2x8x12xf32>, tensor<2x6x8xf32>)
// EP: hpc.moe_backward {{.*}} kept %kept {axes = array<i64: 2>}
// EP: hpc.reduce_scatter sum %expert_gradients#{{.}} over [1] dim 0
// EP-NEXT: hpc.all_reduce sum %{{.*}} over [0] :

// The ranks of etp gather the tokens of one micro-batch, and scatter the sums.
// REDEFINE: %{mesh} = dp=2 microbatches=2 etp=2
// RUN: %{ranks} | FileCheck %s --check-prefix=ETP
// ETP-DAG: ["gate_up"] {{.*}}offsets = array<i64: 0, 0, 0>{{.*}} tensor<4x8x3xf32>
// ETP-DAG: ["gate_up"] {{.*}}offsets = array<i64: 0, 0, 6>{{.*}} tensor<4x8x3xf32>
// ETP: hpc.all_gather %{{.*}} over [0] dim 0 : (tensor<2x8xf32>) -> tensor<4x8xf32>
// ETP: hpc.moe eio apart
// ETP-NEXT: hpc.reduce_scatter sum %output over [0] dim 0

// Ranks with the same tokens exchange nothing, and skip each other's slots.
// REDEFINE: %{mesh} = tp=2 ep=2
// RUN: %{ranks} | FileCheck %s --check-prefix=SAME
// SAME: %[[IDS:.*]] = hpc.select
// SAME: hpc.moe eio halves swiglu %arg0, %[[IDS]], %arg2 by({{.*}}) :
// SAME-NEXT: hpc.all_reduce sum %output over [0]

// REDEFINE: %{mesh} = dp=6 dp-shard=2 tp=6 ep=4 etp=9
// RUN: %{place} | FileCheck %s --check-prefix=CUT
// CUT: #hpc.mesh<["dp.ep", "dp.etp", "dp_shard.ep", "tp", "tp.etp"], [2, 3, 2, 2, 3]>

// REDEFINE: %{mesh} = dp=3 ep=3
// RUN: not %{place} 2>&1 | FileCheck %s --check-prefix=UNEVEN
// UNEVEN: 4 experts cannot be divided among --ep 3; the degrees that work are 1, 2, 4

!x = tensor<8x8xf32>
!ids = tensor<8x2xi64>
!w = tensor<8x2xf32>
func.func @step(%x: !x, %ids: !ids, %w: !w) -> (tensor<f32> {hpc.loss}) {
  %gate_up = hpc.weight parameter ["gate_up"] [4, 8, 12] : tensor<4x8x12xf32>
  %down = hpc.weight parameter ["down"] [4, 6, 8] : tensor<4x6x8xf32>
  %y = hpc.moe eio halves swiglu %x, %ids, %w by (%gate_up, %down)
      : (!x, !ids, !w, tensor<4x8x12xf32>, tensor<4x6x8xf32>) -> !x
  %square = hpc.binary mul %y, %y : (!x, !x) -> !x
  %loss = hpc.reduce sum %square [0, 1] : (!x) -> tensor<f32>
  return %loss : tensor<f32>
}
