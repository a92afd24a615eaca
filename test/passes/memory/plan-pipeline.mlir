// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-plan-memory | FileCheck %s

// Two of three micro-batches are between the phases at once.
// CHECK: exec.arena_bytes = 192
// CHECK: exec.buffer at 0 {slots = 2 : i64, stride = 64 : i64}
// CHECK: exec.buffer at 128 :
module attributes {hpc.mesh = #hpc.mesh<["microbatch"], [3]>} {
  func.func @in_flight() {
    exec.loop {
      hpc.phase forward of 0
      %kept = exec.buffer : memref<8xi8>
      %0 = exec.view %kept : memref<8xi8> to memref<2xf32>
      exec.receive from 1 outs(%0 : memref<2xf32>)
      hpc.phase backward of 0
      %passing = exec.buffer : memref<8xi8>
      %1 = exec.view %passing : memref<8xi8> to memref<2xf32>
      exec.collect dim 0 ins(%0 : memref<2xf32>) outs(%1 : memref<2xf32>)
    } {schedule = array<i64: 0, 0, 0, 1, 1, 0, 0, 2, 1, 1, 1, 2>}
    return
  }
}

// -----

module attributes {hpc.mesh = #hpc.mesh<["microbatch"], [2]>} {
  func.func @out_of_order() {
    // expected-error @below {{runs each once for each micro-batch, in their order}}
    hpc.repeat() with() {schedule = array<i64: 0, 1, 0, 0>} : () -> () {
      hpc.phase forward of 0
      "hpc.yield"() : () -> ()
    }
    return
  }
}
