// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-simulate-stages | FileCheck %s

// Two equal stages that take turns.
// CHECK: hpc.idle_share = 5.000000e-01
func.func @first(%x: tensor<2xf32>) attributes {hpc.stage = 0} {
  %0 = hpc.unary exp %x : (tensor<2xf32>) -> tensor<2xf32>
  hpc.send %0 to 1 : tensor<2xf32>
  return
}
func.func @second() attributes {hpc.stage = 1} {
  %0 = hpc.receive from 0 : tensor<2xf32>
  %1 = hpc.unary exp %0 : (tensor<2xf32>) -> tensor<2xf32>
  return
}

// -----

// This would end only while the values fit in a buffer.
// expected-error @below {{can deadlock: stage 0 waits to send to stage 1; stage 1 waits to send to stage 0}}
func.func @first(%x: tensor<2xf32>) attributes {hpc.stage = 0} {
  hpc.send %x to 1 : tensor<2xf32>
  %0 = hpc.receive from 1 : tensor<2xf32>
  return
}
func.func @second(%x: tensor<2xf32>) attributes {hpc.stage = 1} {
  hpc.send %x to 0 : tensor<2xf32>
  %0 = hpc.receive from 0 : tensor<2xf32>
  return
}

// -----

// expected-error @below {{stage 0 waits to receive from stage 1, which has ended}}
func.func @first() attributes {hpc.stage = 0} {
  %0 = hpc.receive from 1 : tensor<2xf32>
  return
}
func.func @second() attributes {hpc.stage = 1} {
  return
}

// -----

func.func @first(%x: tensor<2xf32>) attributes {hpc.stage = 0} {
  hpc.send %x to 1 : tensor<2xf32>
  return
}
func.func @second() attributes {hpc.stage = 1} {
  // expected-error @below {{that is meant for another}}
  %0 = hpc.receive from 0 : tensor<3xf32>
  return
}
