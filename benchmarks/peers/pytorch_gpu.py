"""PyTorch's training step on a GPU. A process for each turn frees all its memory."""

import json
import sys
import time
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from benchmarks.harness import CHECKED_STEPS, TIMED_LEARNING_RATE
from benchmarks.peers.pytorch_loss import LossOnly, differentiate
from hpc.models.llama import Llama, LlamaConfig

#: Eager PyTorch, a sequence at a time: a whole batch may not fit without fusion.
REFERENCE = "reference"


def load(folder: Path, device: str) -> tuple[nn.Module, dict[str, Tensor]]:
    with torch.device(device):
        model = Llama(LlamaConfig(**json.loads((folder / "config.json").read_text())))
    # A tied weight stands once in the file.
    model.load_state_dict(load_file(folder / "weights.safetensors"), strict=False)
    return LossOnly(model), load_file(folder / "inputs.safetensors", device)


def main(folder: Path, device: str, mode: str, timed_steps: int) -> None:
    module, inputs = load(folder, device)
    batches = [inputs]
    if mode == REFERENCE:
        rows = zip(*(tensor.split(1) for tensor in inputs.values()), strict=True)
        batches = [dict(zip(inputs, row, strict=True)) for row in rows]
    else:
        module.compile(fullgraph=True, dynamic=False, mode=mode)
    optimizer = torch.optim.AdamW(module.parameters(), fused=True)

    def step() -> float:
        torch.compiler.cudagraph_mark_step_begin()
        losses = [differentiate(module, batch, autocast=True) for batch in batches]
        if len(batches) > 1:
            for parameter in module.parameters():
                assert parameter.grad is not None
                parameter.grad /= len(batches)
        optimizer.step()
        optimizer.zero_grad()
        # Reading the loss waits for the whole step, as it does in hpc-run.
        return torch.stack(losses).mean().item()

    def step_ms() -> float:
        start = time.perf_counter()
        step()
        return (time.perf_counter() - start) * 1e3

    result: dict[str, object] = {"losses": [step() for _ in range(CHECKED_STEPS)]}
    optimizer.param_groups[0]["lr"] = TIMED_LEARNING_RATE
    if timed_steps:
        result["step_ms"] = median(step_ms() for _ in range(timed_steps))
    if device == "cuda":
        result["peak_mb"] = torch.cuda.max_memory_reserved() / 1e6
    (folder / "peer.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], sys.argv[3], int(sys.argv[4]))
