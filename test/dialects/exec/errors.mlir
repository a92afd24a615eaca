// RUN: hpc-opt %s --split-input-file --verify-diagnostics

func.func @view_past_the_end() {
  %0 = exec.buffer : memref<24xi8>
  // expected-error @below {{needs 28 bytes, but its source has 24}}
  %1 = exec.view %0 : memref<24xi8> to memref<2x3xf32, strided<[3, 1], offset: 1>>
  return
}

// -----

func.func @negative_stride() {
  %0 = exec.buffer : memref<24xi8>
  // expected-error @below {{strides that are not negative}}
  %1 = exec.view %0 : memref<24xi8> to memref<2xf32, strided<[-1], offset: 1>>
  return
}
