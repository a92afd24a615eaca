"""Our side: the real tools, run as a user would."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import hpc
from benchmarks.harness import BIN, Settings, run


@dataclass(frozen=True)
class Exported:
    model: Path
    inputs: Path


def export(model: nn.Module, inputs: dict[str, Tensor], settings: Settings) -> Exported:
    folder = Path(tempfile.mkdtemp(dir=settings.scratch))
    files = Exported(folder / "model.pt2", folder / "inputs.safetensors")
    hpc.export(model, inputs, files.model)
    save_file(inputs, files.inputs)
    return files


class Compiled:
    """Compiles an exported model and takes its first result."""

    def __init__(self, exported: Exported, *flags: object) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=exported.model.parent))
        artifact = self.folder / "model.hpc"
        self.command = [BIN / "hpc-run", artifact, "--inputs", exported.inputs]
        start = time.perf_counter()
        run(BIN / "hpc-opt", exported.model, "-o", artifact, *flags)
        self.facts = {"compile_s": time.perf_counter() - start}
        run(*self.command, "--outputs", self.folder / "outputs.safetensors")
        self.facts["first_result_s"] = time.perf_counter() - start

    def outputs(self) -> dict[str, Tensor]:
        return load_file(self.folder / "outputs.safetensors")

    def step_ms(self, steps: int) -> float:
        path = self.folder / "stats.json"
        run(*self.command, "--bench", steps, "--stats", path)
        stats = json.loads(path.read_text())
        peak_bytes = sum(rank["peak_rss_bytes"] for rank in stats["ranks"])
        self.facts["peak_mb"] = peak_bytes / 1e6
        return stats["median_ms"]
