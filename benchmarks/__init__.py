"""Times hpc beside its peers; see docs/benchmarks.md."""
