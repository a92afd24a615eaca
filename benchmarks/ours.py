"""Our side: the real tools, run as a user would."""

import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import hpc
from benchmarks.harness import (
    BIN,
    CHECKED_STEPS,
    TIMED_LEARNING_RATE,
    Settings,
    named_losses,
    run,
)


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

    timing_flags: tuple[object, ...] = ()

    def __init__(self, exported: Exported, *flags: object, threads: int = 0) -> None:
        self.folder = Path(tempfile.mkdtemp(dir=exported.model.parent))
        #: What --stats gave in each turn.
        self.stats: list[dict[str, Any]] = []
        artifact = self.folder / "model.hpc"
        self.command: list[object] = [BIN / "hpc-run", artifact]
        self.command += ["--inputs", exported.inputs]
        self.command += ["--threads", threads] if threads else []
        start = time.perf_counter()
        run(BIN / "hpc-opt", exported.model, "-o", artifact, *flags)
        self.facts = {"compile_s": time.perf_counter() - start}
        self._run_once()
        self.facts["first_result_s"] = time.perf_counter() - start

    def _run_once(self) -> None:
        run(*self.command, "--outputs", self.folder / "outputs.safetensors")

    def outputs(self) -> dict[str, Tensor]:
        return load_file(self.folder / "outputs.safetensors")

    def step_ms(self, steps: int) -> float:
        path = self.folder / "stats.json"
        run(*self.command, "--bench", steps, "--stats", path, *self.timing_flags)
        stats = json.loads(path.read_text())
        peak_bytes = sum(
            rank.get("device_bytes") or rank["peak_rss_bytes"]
            for rank in stats["ranks"]
        )
        self.facts["peak_mb"] = peak_bytes / 1e6
        self.stats.append(stats)
        return stats["median_ms"]


class Trained(Compiled):
    """Compiles a training step and takes it once."""

    timing_flags = ("--lr", TIMED_LEARNING_RATE)

    def __init__(self, exported: Exported, *flags: object, threads: int = 0) -> None:
        super().__init__(exported, "--train", *flags, threads=threads)

    def _run_once(self) -> None:
        run(*self.command)

    def outputs(self) -> dict[str, Tensor]:
        return named_losses(step["loss"] for step in self.checked_steps())

    def checked_steps(self, *flags: object) -> list[dict[str, Any]]:
        log = self.folder / "log.jsonl"
        run(*self.command, "--steps", CHECKED_STEPS, "--log", log, *flags)
        return [json.loads(line) for line in log.read_text().splitlines()]


class Prepared(Trained):
    """A training step that is compiled already."""

    def __init__(self, folder: Path, artifact: Path, *flags: object) -> None:
        self.folder, self.stats, self.facts = folder, [], {}
        self.command = [BIN / "hpc-run", artifact, *flags]
