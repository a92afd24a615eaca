"""Models in plain PyTorch, for examples, benchmarks and tests."""
