"""Times Gloo's all-reduce on two ranks. Takes sizes in bytes; prints {"BYTES": ms}."""

import json
import os
import sys
import tempfile
import time
from statistics import median

import torch
import torch.distributed as dist
import torch.multiprocessing

RANKS = 2


def all_reduce_ms(rank: int, size: int) -> float:
    data = torch.full((size // 4,), rank + 1.0)
    dist.all_reduce(data)
    if not data.eq(RANKS * (RANKS + 1) / 2).all():
        sys.exit("Gloo's sum is wrong")
    data.zero_()
    seconds = []
    for _ in range(min(200, max(10, (256 << 20) // size))):
        start = time.perf_counter()
        dist.all_reduce(data)
        seconds.append(time.perf_counter() - start)
    return median(seconds) * 1e3


def run_rank(rank: int, store: str, sizes: list[int]) -> None:
    torch.set_num_threads(1)
    dist.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    times = {size: all_reduce_ms(rank, size) for size in sizes}
    if rank == 0:
        print(json.dumps(times), flush=True)
    dist.destroy_process_group()


def main(sizes: list[int]) -> None:
    os.environ["GLOO_SOCKET_IFNAME"] = "lo"
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run_rank, (f"{folder}/store", sizes), RANKS)


if __name__ == "__main__":
    main([int(word) for word in sys.argv[1:]])
