"""The sides of one table: checked as they join, then timed in turns."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from statistics import median

from torch import Tensor

from benchmarks.harness import Settings, alternate, check_agreement, progress
from benchmarks.llama import DTYPES, LlamaCase
from benchmarks.ours import Compiled
from benchmarks.peers.pytorch import Peer, Worker
from benchmarks.report import Row
from hpc.testing import TOLERANCE

#: Enough to find a library that runs at half speed.
HEAT_ROUNDS = 2


class Contest(ExitStack):
    """Ends its PyTorch workers on exit."""

    def __init__(
        self,
        case: LlamaCase,
        expected: Mapping[str, Tensor],
        precision: str,
        settings: Settings,
    ) -> None:
        super().__init__()
        self.case, self.expected = case, expected
        self.precision, self.settings = precision, settings
        self.sides: dict[str, Compiled | Worker] = {}

    def add(self, name: str, side: Compiled | Worker, precision: str = "") -> None:
        tolerance = TOLERANCE[DTYPES[precision or self.precision]]
        error = check_agreement(name, side.outputs(), self.expected, tolerance)
        side.facts["error"] = error
        progress(f"{name} agrees")
        self.sides[name] = side

    def add_peer(self, peer: Peer) -> Worker:
        case = self.case
        worker = Worker(peer, case.model, case.inputs, self.settings, cold=False)
        self.add(peer.name, self.enter_context(worker))
        return worker

    def add_training_peers(self, split: str | None = None) -> None:
        """Eager and Inductor, with the matmul library that makes eager faster.

        All four at once would not fit in memory with the larger models.
        """
        autocast = self.precision == "bf16"
        peer = Peer(inductor=False, training=True, autocast=autocast, split=split)
        heat = [self.add_peer(peer)]
        if not autocast:
            heat.append(self.add_peer(replace(peer, openblas=True)))
            rounds = min(self.settings.rounds, HEAT_ROUNDS)
            times = self._time((worker.peer.name for worker in heat), rounds)
            heat.sort(key=lambda worker: median(times[worker.peer.name]))
            slower = heat.pop()
            slower.__exit__()
            del self.sides[slower.peer.name]
        self.add_peer(replace(heat[0].peer, inductor=True))

    def run(self) -> list[Row]:
        samples = self._time(self.sides, self.settings.rounds)
        return [
            Row(name, isinstance(side, Compiled), samples[name], side.facts)
            for name, side in self.sides.items()
        ]

    def _time(self, names: Iterable[str], rounds: int) -> dict[str, list[float]]:
        steps = self.settings.steps
        timers = {name: partial(self.sides[name].step_ms, steps) for name in names}
        return alternate(timers, rounds)
