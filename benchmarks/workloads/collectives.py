"""An f32 all-reduce on two ranks. Each program checks its own sums."""

import json
import sys
from collections.abc import Iterator
from functools import partial

from benchmarks.harness import BIN, ENV, Settings, alternate, run
from benchmarks.machine import Machine, measure_limit
from benchmarks.report import Comparison, Row

RANKS = 2
SIZES = (4 << 10, 2 << 20, 32 << 20)
MPIRUN = [ENV / "bin/mpirun", "--allow-run-as-root", "--oversubscribe", "-n", RANKS]
COMMANDS: dict[str, list[object]] = {
    "hpc": [BIN / "hpc-bench-collectives"],
    "Open MPI": [*MPIRUN, BIN / "hpc-bench-collectives-mpi"],
    "Gloo": [sys.executable, "-m", "benchmarks.peers.gloo"],
}


def collectives(settings: Settings, machine: Machine) -> Iterator[Comparison]:
    sizes = [settings.scaled(size, multiple_of=4) for size in SIZES]

    def time_all_sizes(command: list[object]) -> dict[str, float]:
        return json.loads(run(*command, *sizes).splitlines()[-1])

    timers = {name: partial(time_all_sizes, line) for name, line in COMMANDS.items()}
    samples = alternate(timers, settings.rounds)
    for size in sizes:
        rows = [
            Row(name, name == "hpc", [times[str(size)] for times in rounds])
            for name, rounds in samples.items()
        ]
        # At the least, each rank writes a whole result.
        floor_ms = RANKS * size / measure_limit(RANKS, "copy", size) / 1e6
        yield Comparison(f"all-reduce of {size / 1024:g} KiB", rows, floor_ms)
