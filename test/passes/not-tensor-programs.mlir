// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-choose-placements
// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-propagate
// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-partition
// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-fuse
// RUN: hpc-opt %s --split-input-file --verify-diagnostics --hpc-bufferize

// expected-error @below {{needs a body of one block}}
func.func private @declaration()

// -----

// expected-error @below {{'f32' must be a tensor}}
func.func @scalar(%x: f32) -> f32 {
  return %x : f32
}

// -----

// expected-error @below {{at most 2^50 elements}}
func.func @overflowing(%x: tensor<4294967296x4294967296xf32>) {
  return
}
