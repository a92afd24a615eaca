# The whole toolchain. `make build` installs it into build/env.
name: hpc
channels:
  - conda-forge
dependencies:
  # Build
  - gxx=15
  - cmake>=3.28
  - ninja
  - ccache
  - lld=21
  # Compiler
  - mlir=21.1
  - llvmdev=21.1
  - pytorch=2.14.*=cpu_mkl*
  - libtorch=2.14.*
  - zlib
  - zstd
  # Runtime and tools
  - onednn=3
  - libhwy=1
  - fmt
  - cli11=2
  - nlohmann_json=3
  - flatbuffers
  - xxhash
  # Python package
  - python=3.13
  - pip
  - transformers=5
  - safetensors
  - numpy
  - pyyaml
  # Tests and linters
  - lit
  - gtest
  - pytest
  - clang-tools=21
  - ruff
  - mypy
  # Benchmark peers
  - openmpi=5
  - libopenblas=*=openmp*
