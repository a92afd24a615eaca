"""One layer of experts in bf16 on one GPU, at the shape of Qwen3-30B-A3B."""

import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import hpc
from benchmarks.harness import BIN, Settings, run
from benchmarks.machine import Machine
from benchmarks.moe import CHECKED_LEARNING_RATE, Experts, MoeCase, named_steps
from benchmarks.ours import Compiled, Prepared
from benchmarks.peers.pytorch_gpu import REFERENCE
from benchmarks.report import Comparison
from benchmarks.workloads.gpu_llama import GpuPeer, time_sides

#: By whether it trains.
ARTIFACTS = {False: "moe-forward.hpc", True: "moe-train.hpc"}


@dataclass(frozen=True)
class Size:
    tokens: int
    hidden: int
    inner: int
    experts: int
    top_k: int

    def __str__(self) -> str:
        return (
            f"{self.tokens} tokens, H {self.hidden}, I {self.inner}, "
            f"top {self.top_k} of {self.experts} experts"
        )

    def build(self, training: bool) -> MoeCase:
        """Trained weights stay in f32."""
        torch.manual_seed(0)
        dtype = torch.float32 if training else torch.bfloat16
        model = Experts(self.experts, self.hidden, self.inner)
        model.slot_scale = nn.Parameter(torch.ones(self.top_k))
        scores, ids = torch.randn(self.tokens, self.experts).topk(self.top_k)
        x, target = (torch.randn(self.tokens, self.hidden) for _ in range(2))
        inputs = {"x": x.to(dtype), "ids": ids, "weights": scores.softmax(-1)}
        return MoeCase(
            model.to(dtype), inputs | ({"target": target} if training else {})
        )


QWEN3_30B = Size(8192, 2048, 768, 128, 8)


def prepare(size: Size, folder: Path, device: str = "cuda") -> None:
    for training, name in ARTIFACTS.items():
        with hpc.meta_parameters():
            case = size.build(training)
        flags = ["--device", device]
        flags += ["--train", "--optimizer=sgd", "--precision=bf16"] if training else []
        with tempfile.TemporaryDirectory() as scratch:
            exported = Path(scratch, "model.pt2")
            hpc.export(case.model, case.inputs, exported)
            run(BIN / "hpc-opt", exported, "-o", folder / name, *flags)


class PreparedForward(Compiled):
    def __init__(self, folder: Path, artifact: Path, *flags: object) -> None:
        self.folder, self.stats, self.facts = folder, [], {}
        self.command = [BIN / "hpc-run", artifact, *flags]
        self._run_once()


class PreparedSgd(Prepared):
    def outputs(self) -> dict[str, Tensor]:
        log = self.checked_steps("--lr", CHECKED_LEARNING_RATE)
        return named_steps((step["loss"], step["grad_norm"]) for step in log)


class MoePeer(GpuPeer):
    module = "benchmarks.peers.pytorch_gpu_moe"

    def outputs(self) -> dict[str, Tensor]:
        self._run(0)
        outputs = load_file(self.folder / "peer.safetensors")
        # The next turn writes that file again.
        return {name: value.clone() for name, value in outputs.items()}


def gpu_moe(
    settings: Settings, machine: Machine, device: str = "cuda"
) -> Iterator[Comparison]:
    settings = settings.at_most(rounds=3, steps=settings.steps)
    folder, full = settings.scratch, QWEN3_30B
    size = Size(
        settings.scaled(full.tokens),
        # The grouped matmul wants rows of whole 16 bytes.
        settings.scaled(full.hidden, multiple_of=8),
        settings.scaled(full.inner, multiple_of=8),
        max(full.top_k, settings.scaled(full.experts)),
        full.top_k,
    )
    if not settings.prepared:
        prepare(size, folder, device)
    inputs, weights = folder / "inputs.safetensors", folder / "weights.safetensors"
    for training, name in ARTIFACTS.items():
        case = size.build(training)
        save_file(case.inputs, inputs)
        save_file(case.model.state_dict(), weights)
        ours = (PreparedSgd if training else PreparedForward)(
            folder,
            (settings.prepared or folder) / name,
            *("--inputs", inputs, "--weights", weights),
        )
        rows = time_sides(
            {"hpc": ours, "torch._grouped_mm": MoePeer(folder, device, "grouped_mm")},
            MoePeer(folder, device, REFERENCE).outputs(),
            settings,
        )
        work = "with backward and SGD" if training else "forward"
        floor_ms = machine.floor_ms(case.step_flops(), "bf16")
        yield Comparison(f"moe, {work}, bf16: {size}", rows, floor_ms)
