"""PyTorch's side: a worker process that is stopped while others are timed."""

import json
import signal
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from benchmarks.harness import ENV, ROOT, BenchmarkError, Settings, clean_environment


@dataclass(frozen=True)
class Peer:
    inductor: bool
    #: MKL's f32 matmul runs at half speed on AMD CPUs.
    openblas: bool = False

    @property
    def name(self) -> str:
        mode = "frozen Inductor" if self.inductor else "eager PyTorch"
        return f"{mode}, OpenBLAS" if self.openblas else mode


def peers_for(dtype: torch.dtype) -> list[Peer]:
    libraries = (False, True) if dtype == torch.float32 else (False,)
    return [Peer(mode, library) for mode in (False, True) for library in libraries]


def worker_environment(peer: Peer, folder: Path) -> dict[str, str]:
    environment = clean_environment() | {
        "CXX": str(ENV / "bin/g++"),
        # Cold caches; Inductor keeps precompiled headers under TMPDIR.
        "TORCHINDUCTOR_CACHE_DIR": str(folder / "inductor"),
        "TMPDIR": str(folder),
        # Keeps freed memory, so that a step does not fault its pages in again.
        "MALLOC_MMAP_MAX_": "0",
        "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    }
    if peer.openblas:
        environment["LD_PRELOAD"] = str(ENV / "lib/libopenblas.so.0")
    return environment


class Worker:
    """Starts `peer` on a model and takes its first result."""

    def __init__(
        self,
        peer: Peer,
        model: nn.Module,
        inputs: dict[str, Tensor],
        settings: Settings,
    ) -> None:
        self.peer = peer
        self.folder = Path(tempfile.mkdtemp(dir=settings.scratch))
        self.facts: dict[str, float] = {}
        job = {"model": model, "inputs": inputs, "threads": settings.cores}
        torch.save(job | vars(peer), self.folder / "job.pt")
        with (self.folder / "log").open("w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "benchmarks.peers.pytorch_worker", self.folder],
                cwd=ROOT,
                env=worker_environment(peer, self.folder),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
            )
        try:
            self.facts |= self._receive()
        except BaseException:
            self.__exit__()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        # Killed outright, OpenMP would leave a file in /dev/shm.
        self.process.send_signal(signal.SIGCONT)
        try:
            self.process.communicate(timeout=20)
        except subprocess.TimeoutExpired:
            self.process.kill()
            self.process.wait()

    def _receive(self) -> dict[str, float]:
        assert self.process.stdout
        line = self.process.stdout.readline()
        if not line:
            log = (self.folder / "log").read_text()
            raise BenchmarkError(f"{self.peer.name} failed:\n{log}")
        # Idle OpenMP threads would spin on.
        self.process.send_signal(signal.SIGSTOP)
        return json.loads(line)

    def outputs(self) -> dict[str, Tensor]:
        return load_file(self.folder / "outputs.safetensors")

    def step_ms(self, steps: int) -> float:
        self.process.send_signal(signal.SIGCONT)
        print(steps, file=self.process.stdin, flush=True)
        reply = self._receive()
        self.facts["peak_mb"] = reply["peak_mb"]
        return reply["step_ms"]
