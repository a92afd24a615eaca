// RUN: hpc-opt %s --hpc-lower-to-nvvm | FileCheck %s

// CHECK-NOT: gpu.module
// CHECK: llvm.func @kernel{{.*}} nvvm.kernel, nvvm.maxntid = array<i32: 64, 1, 1>
// CHECK: nvvm.barrier0
// CHECK: math.sqrt
// CHECK-COUNT-2: llvm.call @__nv_erf(
gpu.module @gpu {
  gpu.func @kernel(%x: vector<2xf64>) kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    gpu.barrier
    %0 = math.sqrt %x : vector<2xf64>
    %1 = math.erf %0 : vector<2xf64>
    gpu.return
  }
}
