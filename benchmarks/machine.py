"""The CPU, and its limits as measured in this run."""

import os
from dataclasses import dataclass
from pathlib import Path

from benchmarks.harness import BIN, run


@dataclass(frozen=True)
class Machine:
    cpu: str
    cores: int
    #: Multiply-add peak of all cores by type; bf16 only with instructions for it.
    peak_gflops: dict[str, float]
    copy_gbps: float

    @property
    def best_precision(self) -> str:
        """The narrowest type in which PyTorch is a fair peer."""
        return "bf16" if "bf16" in self.peak_gflops else "f32"

    def floor_ms(self, flops: int, precision: str, cores: int | None = None) -> float:
        share = min(1, (cores or self.cores) / self.cores)
        return flops / (self.peak_gflops[precision] * share) / 1e6

    def __str__(self) -> str:
        peaks = (f"{peak:.0f} GFLOP/s in {t}" for t, peak in self.peak_gflops.items())
        return (
            f"{self.cpu}, {self.cores} cores; measured {', '.join(peaks)}, "
            f"copy {self.copy_gbps:.1f} GB/s"
        )


def measure_limit(threads: int, *what: object) -> float:
    return float(run(BIN / "hpc-bench-peak", threads, *what))


def measure_machine(cores: int) -> Machine:
    first_cpu = Path("/proc/cpuinfo").read_text().split("\n\n")[0]
    pairs = (line.partition(":") for line in first_cpu.splitlines())
    info = {key.strip(): value.strip() for key, _, value in pairs}
    flags = info["flags"].split()
    isa = "avx2"
    if "avx512f" in flags and os.environ.get("HPC_MAX_ISA") != "avx2":
        isa = "avx512"
    peaks = {"f32": measure_limit(cores, isa)}
    if isa == "avx512" and "avx512_bf16" in flags:
        peaks["bf16"] = measure_limit(cores, "bf16")
    # A virtual machine's model name seldom tells the generation; these numbers do.
    generation = f"family {info['cpu family']}, model {info['model']}"
    cpu = f"{info['model name']} ({generation}, {isa})"
    return Machine(cpu, cores, peaks, measure_limit(cores, "copy", 256 << 20))
