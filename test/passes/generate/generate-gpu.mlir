// RUN: hpc-opt %s --hpc-fuse=device=cuda --hpc-generate=device=cuda | FileCheck %s

// CHECK: gpu.module @gpu

// One vector for each thread, although there is a single row.
// CHECK-LABEL: gpu.func @neg_0(%{{.*}}: !llvm.ptr {llvm.noalias, llvm.readonly}, %{{.*}}: !llvm.ptr, %{{.*}}: i64, %{{.*}}: i64)
// CHECK-SAME: known_block_size = array<i32: 128, 1, 1>, known_grid_size = array<i32: 8388608, 1, 1>
// CHECK-NOT: scf.
// CHECK: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<8xi16>
// CHECK-NOT: scf.
// CHECK: llvm.store {{.*}} {alignment = 16 : i64}
module attributes {hpc.mesh = #hpc.mesh<["tp", "microbatch"], [2, 2]>} {
func.func @flat(%x: tensor<8589934592xbf16>) -> tensor<8589934592xbf16> {
  %0 = hpc.unary neg %x : (tensor<8589934592xbf16>) -> tensor<8589934592xbf16>
  return %0 : tensor<8589934592xbf16>
}

// A warp for each row, whose sum never comes back from memory.
// CHECK-LABEL: gpu.func @reduce_div_1
// CHECK-SAME: known_grid_size = array<i32: 16, 1, 1>
// CHECK-NOT: gpu.barrier
// CHECK-COUNT-5: gpu.shuffle xor
// CHECK-NOT: {{gpu.barrier|gpu.shuffle|-> f32}}
func.func @rows(%x: tensor<64x128xf32>) -> tensor<64x128xf32> {
  %0 = hpc.reduce sum %x [1] : (tensor<64x128xf32>) -> tensor<64xf32>
  %1 = hpc.broadcast %0 [0] : (tensor<64xf32>) -> tensor<64x128xf32>
  %2 = hpc.binary div %x, %1 : (tensor<64x128xf32>, tensor<64x128xf32>) -> tensor<64x128xf32>
  return %2 : tensor<64x128xf32>
}

// The lanes of a vector lie in the same half, so its loads stay whole.
// CHECK-LABEL: gpu.func @concat_2
// CHECK-COUNT-2: llvm.load {{.*}} {alignment = 16 : i64} : !llvm.ptr -> vector<4xf32>
func.func @rotate(%x: tensor<4x32xf32>) -> tensor<4x32xf32> {
  %0 = hpc.slice %x dim 1 start 0 size 16 : (tensor<4x32xf32>) -> tensor<4x16xf32>
  %1 = hpc.slice %x dim 1 start 16 size 16 : (tensor<4x32xf32>) -> tensor<4x16xf32>
  %2 = hpc.concat %1, %0 dim 1 : (tensor<4x16xf32>, tensor<4x16xf32>) -> tensor<4x32xf32>
  return %2 : tensor<4x32xf32>
}

// A captured view begins 8 bytes in, and the sum overwrites its own input.
// CHECK-LABEL: gpu.func @add_3(%{{[a-z0-9]*}}: !llvm.ptr, %{{[a-z0-9]*}}: !llvm.ptr,
// CHECK: llvm.load {{.*}} {alignment = 16 : i64}
// CHECK: llvm.load {{.*}} {alignment = 8 : i64}
func.func @loop(%sum: tensor<8xf32>, %x: tensor<10xf32>) -> tensor<8xf32> {
  %0 = hpc.slice %x dim 0 start 2 size 8 : (tensor<10xf32>) -> tensor<8xf32>
  %1 = hpc.repeat (%sum) with (%0) : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32> {
  ^bb0(%a: tensor<8xf32>, %b: tensor<8xf32>):
    %2 = hpc.binary add %a, %b : (tensor<8xf32>, tensor<8xf32>) -> tensor<8xf32>
    hpc.yield %2 : tensor<8xf32>
  }
  return %1 : tensor<8xf32>
}

// Two blocks would be too few for these rows, so they are not joined.
// CHECK-LABEL: gpu.func @exp_4
// CHECK-SAME: known_grid_size = array<i32: 256, 1, 1>
// CHECK: math.exp2
// CHECK-LABEL: gpu.func @abs_5
func.func @long_rows(%x: tensor<2x65536xf32>) -> (tensor<2x65536xf32>, tensor<2x65536xf32>) {
  %0 = hpc.unary exp %x : (tensor<2x65536xf32>) -> tensor<2x65536xf32>
  %1 = hpc.unary abs %0 : (tensor<2x65536xf32>) -> tensor<2x65536xf32>
  return %0, %1 : tensor<2x65536xf32>, tensor<2x65536xf32>
}
}
