"""PyTorch's layer of experts on a GPU. A process for each turn frees all its memory."""

import json
import sys
import time
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from benchmarks.moe import Experts
from benchmarks.peers.pytorch_gpu import REFERENCE
from benchmarks.peers.pytorch_moe import Grouped, Loop, SgdTraining

WARM_UP_STEPS = 3


def main(folder: Path, device: str, mode: str, timed_steps: int) -> None:
    """The reference is a loop over the experts in f32."""

    def load(name: str) -> dict[str, Tensor]:
        return {
            key: value.float()
            if mode == REFERENCE and value.is_floating_point()
            else value
            for key, value in load_file(folder / f"{name}.safetensors", device).items()
        }

    experts, inputs = Experts(1, 1, 1), load("inputs")
    for name, weight in load("weights").items():
        setattr(experts, name, nn.Parameter(weight))
    model = Loop(experts) if mode == REFERENCE else Grouped(experts)
    # Grouped rounds for itself when it sees this autocast, on any device.
    training = SgdTraining(model, inputs, autocast=mode != REFERENCE)

    def step() -> dict[str, Tensor]:
        if "target" in inputs:
            training()
            return {}
        with torch.no_grad():
            return dict(model(**inputs))

    def step_ms() -> float:
        start = time.perf_counter()
        step()
        if device == "cuda":
            torch.cuda.synchronize()
        return (time.perf_counter() - start) * 1e3

    save_file(step() or training.finish_check(), folder / "peer.safetensors")
    result = {}
    if timed_steps:
        times = [step_ms() for _ in range(WARM_UP_STEPS + timed_steps)]
        result["step_ms"] = median(times[WARM_UP_STEPS:])
    if device == "cuda":
        result["peak_mb"] = torch.cuda.max_memory_reserved() / 1e6
    (folder / "peer.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]))
