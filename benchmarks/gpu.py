"""The GPU, and its limits as measured in this run."""

import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import torch

from benchmarks.harness import BenchmarkError
from benchmarks.machine import Machine

MATRIX_SIZE = 8192
COPIED_BYTES = 1 << 30


def _seconds(work: Callable[[], object], repeats: int = 50) -> float:
    work()
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def _measure() -> Machine:
    if not torch.cuda.is_available():
        raise BenchmarkError(
            "--device cuda needs a GPU, and a PyTorch that was built for CUDA; "
            "`make gpu-kit` packs what another host needs"
        )
    matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE, dtype=torch.bfloat16, device="cuda")
    source, target = torch.empty(2, COPIED_BYTES, dtype=torch.uint8, device="cuda")
    gpu = torch.cuda.get_device_properties(0)
    return Machine(
        gpu.name,
        gpu.multi_processor_count,
        {"bf16": 2 * MATRIX_SIZE**3 / _seconds(lambda: matrix @ matrix) / 1e9},
        COPIED_BYTES / _seconds(lambda: target.copy_(source)) / 1e9,
    )


def measure_gpu() -> Machine:
    """In a process of its own, so that this one holds no memory on the GPU."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_measure).result()
