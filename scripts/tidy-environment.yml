# clang-tidy 22 skips system headers, which makes it several times faster than 21.
# It cannot share an environment with MLIR 21, so `make lint` puts it in build/tidy.
name: hpc-tidy
channels:
  - conda-forge
  - nodefaults
dependencies:
  - clang-tools=22
  - clang-22 # Its built-in headers.
