"""Runs the job in a folder, then times as many steps as each input line asks for."""

import json
import re
import sys
import time
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import save_file

from hpc.testing import named_outputs


def reply(**values: float) -> None:
    print(json.dumps(values), flush=True)


def peak_mb() -> float:
    # getrusage would report the parent's peak if that is larger.
    status = Path("/proc/self/status").read_text()
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) * 1024 / 1e6


@torch.no_grad()
def main(folder: Path) -> None:
    job = torch.load(folder / "job.pt", weights_only=False)
    model, inputs = job["model"], job["inputs"]
    torch.set_num_threads(job["threads"])
    if job["openblas"]:
        # Else freezing packs the weights for MKL, and bypasses OpenBLAS.
        torch._C.has_mkl = False

    def step_seconds() -> float:
        start = time.perf_counter()
        model(**inputs)
        return time.perf_counter() - start

    start = time.perf_counter()
    if job["inductor"]:
        model = torch.compile(
            model, fullgraph=True, dynamic=False, options={"freezing": True}
        )
    outputs = named_outputs(model(**inputs))
    facts = {"first_result_s": time.perf_counter() - start}
    save_file(outputs, folder / "outputs.safetensors")
    del outputs
    if job["inductor"]:
        facts["compile_s"] = facts["first_result_s"] - step_seconds()
    reply(**facts)

    for line in sys.stdin:
        step_seconds()  # Warms the caches that the other sides have emptied.
        seconds = median(step_seconds() for _ in range(int(line)))
        reply(step_ms=seconds * 1e3, peak_mb=peak_mb())


if __name__ == "__main__":
    main(Path(sys.argv[1]))
