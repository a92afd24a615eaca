"""Training in bf16 on one GPU, at the shape of Llama-3.2-1B."""

import json
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import Tensor

import hpc
from benchmarks.harness import (
    BIN,
    Settings,
    alternate,
    check_agreement,
    named_losses,
    run,
)
from benchmarks.llama import LlamaCase, make_training, scaled_config
from benchmarks.machine import Machine
from benchmarks.ours import Compiled, Prepared
from benchmarks.peers.pytorch_gpu import REFERENCE
from benchmarks.report import Comparison, Row
from hpc.models.llama import Llama, LlamaConfig
from hpc.testing import TOLERANCE

ARTIFACT = "llama-train.hpc"
#: The modes of torch.compile, by their names in the table.
PEERS = {"Inductor": "default", "Inductor, CUDA graphs": "reduce-overhead"}


@dataclass(frozen=True)
class Size:
    config: LlamaConfig
    batch: int
    sequence: int

    def build(self) -> LlamaCase:
        return make_training(self.config, Llama, self.batch, self.sequence)


LLAMA_1B = Size(
    LlamaConfig(
        128256,
        2048,
        8192,
        16,
        32,
        8,
        tie_embeddings=True,
        rope_theta=5e5,
        norm_eps=1e-5,
    ),
    4,
    4096,
)


def prepare(size: Size, artifact: Path, device: str = "cuda") -> None:
    with hpc.meta_parameters():
        case = size.build()
    with tempfile.TemporaryDirectory() as scratch:
        exported = Path(scratch, "model.pt2")
        hpc.export(case.model, case.inputs, exported)
        flags = ("--train", "--precision=bf16", "--device", device)
        run(BIN / "hpc-opt", exported, "-o", artifact, *flags)


class GpuPeer:
    module = "benchmarks.peers.pytorch_gpu"

    def __init__(self, folder: Path, device: str, mode: str) -> None:
        self.folder, self.device, self.mode = folder, device, mode
        self.facts: dict[str, float] = {}

    def _run(self, steps: int) -> dict[str, float | list[float]]:
        arguments = (self.folder, self.device, self.mode, steps)
        run(sys.executable, "-m", self.module, *arguments)
        result = json.loads((self.folder / "peer.json").read_text())
        if "peak_mb" in result:
            self.facts["peak_mb"] = result["peak_mb"]
        return result

    def outputs(self) -> dict[str, Tensor]:
        losses = self._run(0)["losses"]
        assert isinstance(losses, list)
        return named_losses(losses)

    def step_ms(self, steps: int) -> float:
        milliseconds = self._run(steps)["step_ms"]
        assert isinstance(milliseconds, float)
        return milliseconds


def time_sides(
    sides: dict[str, Compiled | GpuPeer],
    expected: dict[str, Tensor],
    settings: Settings,
) -> list[Row]:
    """Holds each side to `expected` first."""
    tolerance = TOLERANCE[torch.bfloat16]
    for name, side in sides.items():
        side.facts["error"] = check_agreement(name, side.outputs(), expected, tolerance)
    timers = {
        name: partial(side.step_ms, settings.steps) for name, side in sides.items()
    }
    samples = alternate(timers, settings.rounds)
    return [
        Row(name, name == "hpc", samples[name], side.facts)
        for name, side in sides.items()
    ]


def gpu_llama_train(
    settings: Settings, machine: Machine, device: str = "cuda"
) -> Iterator[Comparison]:
    settings = settings.at_most(rounds=3, steps=settings.steps)
    folder = settings.scratch
    size = Size(
        scaled_config(LLAMA_1B.config, settings),
        settings.scaled(LLAMA_1B.batch),
        settings.scaled(LLAMA_1B.sequence, multiple_of=2),
    )
    artifact = (settings.prepared or folder) / ARTIFACT
    if not settings.prepared:
        prepare(size, artifact, device)
    case = size.build()
    inputs, weights = folder / "inputs.safetensors", folder / "weights.safetensors"
    save_file(case.inputs, inputs)
    save_file({name: p.detach() for name, p in case.model.named_parameters()}, weights)
    (folder / "config.json").write_text(json.dumps(asdict(size.config)))

    expected = GpuPeer(folder, device, REFERENCE).outputs()
    sides: dict[str, Compiled | GpuPeer] = {
        "hpc": Prepared(folder, artifact, "--inputs", inputs, "--weights", weights)
    }
    sides |= {name: GpuPeer(folder, device, mode) for name, mode in PEERS.items()}
    rows = time_sides(sides, expected, settings)
    yield Comparison(
        f"llama-train, bf16: {case}", rows, machine.floor_ms(case.step_flops(), "bf16")
    )
