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

// -----

!t = tensor<3x2xf32>
func.func @too_few_experts(%x: !t, %ids: tensor<3x2xi64>, %a: tensor<1x2x2xf32>, %b: tensor<1x1x2xf32>) {
  // expected-error @below {{each token chooses 2 experts, but there are only 1}}
  %0 = hpc.moe eio halves swiglu %x, %ids, %x by (%a, %b)
      : (!t, tensor<3x2xi64>, !t, tensor<1x2x2xf32>, tensor<1x1x2xf32>) -> !t
  return
}
