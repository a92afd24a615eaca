// RUN: hpc-opt %s --hpc-verify-program --split-input-file --verify-diagnostics

func.func @fine(%x: tensor<2xf32> {hpc.name = "x"}) -> (tensor<2xf32> {hpc.name = "y"}) {
  return %x : tensor<2xf32>
}

// -----

// expected-error @below {{input 0 needs an hpc.name of its own}}
func.func @unnamed(%x: tensor<2xf32>) -> (tensor<2xf32> {hpc.name = "y"}) {
  return %x : tensor<2xf32>
}

// -----

// expected-error @below {{must be a tensor of static shape}}
func.func @dynamic(%x: tensor<?xf32> {hpc.name = "x"}) -> (tensor<?xf32> {hpc.name = "y"}) {
  return %x : tensor<?xf32>
}

// -----

func.func @foreign(%x: tensor<2xf32> {hpc.name = "x"}) -> (tensor<2xf32> {hpc.name = "y"}) {
  // expected-error @below {{is no part of a single-device program}}
  %0 = arith.negf %x : tensor<2xf32>
  return %0 : tensor<2xf32>
}
