// RUN: hpc-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<2x3xf32>, %y: tensor<3xf32>) {
  // expected-error @below {{operands must have one shape and type}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.binary add %x, %y : (tensor<2x3xf32>, tensor<3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2xi64>) {
  // expected-error @below {{exp does not take 'i64'}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.unary exp %x : (tensor<2xi64>) -> tensor<2xi64>
  return
}

// -----

func.func @f(%c: tensor<3xi1>, %x: tensor<2x3xf32>) {
  // expected-error @below {{the condition must have the shape}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.select %c, %x, %x : (tensor<3xi1>, tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{must give 'tensor<2x3xbf16>'}}
  %0 = hpc.cast %x : (tensor<2x3xf32>) -> tensor<6xbf16>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{turns 6 elements into 5}}
  %0 = hpc.reshape %x : (tensor<2x3xf32>) -> tensor<5xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{does not permute}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.transpose %x [0, 0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{cannot broadcast 3 to 6}}
  %0 = hpc.broadcast %x [0, 1] : (tensor<2x3xf32>) -> tensor<2x6xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{one entry of dims for each input dimension}}
  %0 = hpc.broadcast %x [0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{not within a size of 3}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.slice %x dim 1 start 2 size 2 : (tensor<2x3xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %y: tensor<3x3xf32>) {
  // expected-error @below {{cannot join}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.concat %x, %y dim 1 : (tensor<2x3xf32>, tensor<3x3xf32>) -> tensor<2x6xf32>
  return
}

// -----

func.func @f(%x: tensor<f32>, %i: tensor<2xi64>) {
  // expected-error @below {{the table has no rows}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.gather %x, %i : (tensor<f32>, tensor<2xi64>) -> tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{dimensions must increase}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.reduce sum %x [1, 0] : (tensor<2x3xf32>) -> tensor<f32>
  return
}

// -----

func.func @f(%x: tensor<2xi1>) {
  // expected-error @below {{cannot reduce booleans}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.reduce max %x [0] : (tensor<2xi1>) -> tensor<i1>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{dimension 2 is not in}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.softmax %x dim 2 : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{cannot multiply}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.matmul %x, %x : (tensor<2x3xf32>, tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

func.func @f(%q: tensor<1x4x3x8xf32>, %k: tensor<1x4x2x8xf32>) {
  // expected-error @below {{2 key-value heads do not divide 3 heads}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.attention %q, %k, %k {scale = 1.0 : f32} : (tensor<1x4x3x8xf32>, tensor<1x4x2x8xf32>, tensor<1x4x2x8xf32>) -> tensor<1x4x3x8xf32>
  return
}

// -----

func.func @f(%q: tensor<1x4x2x8xf32>, %m: tensor<1x1x4x5xi1>) {
  // expected-error @below {{does not broadcast to [1, 2, 4, 4]}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.attention %q, %q, %q, %m {scale = 1.0 : f32} : (tensor<1x4x2x8xf32>, tensor<1x4x2x8xf32>, tensor<1x4x2x8xf32>, tensor<1x1x4x5xi1>) -> tensor<1x4x2x8xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>, %l: tensor<3xi64>) {
  // expected-error @below {{do not match the rows}}
  // expected-error @below {{failed to infer}}
  %0 = hpc.cross_entropy %x, %l {ignored = -100} : (tensor<2x3xf32>, tensor<3xi64>) -> tensor<3xf32>
  return
}

// -----

func.func @f() {
  // expected-error @below {{has a window outside its shape}}
  %0 = hpc.weight parameter ["w"] [4] {offsets = array<i64: 3>, sizes = array<i64: 2>} : tensor<2xf32>
  return
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{uses mesh axis 0, but the mesh has 0 axes}}
  %0 = hpc.all_reduce sum %x over [0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
  return
}

// -----

module attributes {hpc.mesh = #hpc.mesh<["tp"], [2]>} {
  func.func @f(%x: tensor<2x3xf32>) {
    // expected-error @below {{cannot cut 3 among 2 ranks}}
    %0 = hpc.reduce_scatter sum %x over [0] dim 1 : (tensor<2x3xf32>) -> tensor<2x1xf32>
    return
  }
}

// -----

module attributes {hpc.mesh = #hpc.mesh<["tp"], [2]>} {
  func.func @f(%x: tensor<2x3xf32>) {
    // expected-error @below {{must give 'tensor<4x3xf32>'}}
    %0 = hpc.all_gather %x over [0] dim 0 : (tensor<2x3xf32>) -> tensor<2x3xf32>
    return
  }
}

// -----

module attributes {hpc.mesh = #hpc.mesh<["tp"], [2]>} {
  func.func @f(%x: tensor<2x3xf32>) {
    // expected-error @below {{a sharding of 1 dimensions for a tensor of 2}}
    %0 = hpc.constrain %x <[[0]]> on [0] : (tensor<2x3xf32>) -> tensor<2x3xf32>
    return
  }
}

// -----

module attributes {hpc.mesh = #hpc.mesh<["tp"], [2]>} {
  func.func @f(%x: tensor<2x3xf32>) {
    // expected-error @below {{cannot make a partial result}}
    %0 = hpc.reshard %x : (tensor<2x3xf32>) -> tensor<2x3xf32, #hpc.sharding<[[], []], sum [0]>>
    return
  }
}

// -----

func.func @f(%x: tensor<2x3xf32>) {
  // expected-error @below {{into 4 rows}}
  %0 = hpc.fused (%x) rows 4 : (tensor<2x3xf32>) -> tensor<2x3xf32> {
  ^bb0(%a: tensor<2x3xf32>):
    hpc.yield %a : tensor<2x3xf32>
  }
  return
}

// -----

// expected-error @below {{mesh axis 0 is used twice}}
func.func private @f(tensor<2xf32, #hpc.sharding<[[0]], sum [0]>>)

// -----

// expected-error @below {{the mesh has 1 names but 2 sizes}}
module attributes {hpc.mesh = #hpc.mesh<["tp"], [2, 2]>} {}
