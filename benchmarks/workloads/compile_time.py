"""From the exported file to the end of the first step, with cold caches."""

from collections.abc import Callable, Iterator
from functools import partial

from benchmarks.harness import Settings, alternate, check_agreement
from benchmarks.llama import DTYPES, make_llama
from benchmarks.machine import Machine
from benchmarks.ours import Compiled, export
from benchmarks.peers.pytorch import Peer, Worker
from benchmarks.report import Comparison, Row
from hpc.testing import TOLERANCE

#: A cold torch.compile is slow, and far steadier than a short step.
MAX_ROUNDS = 3


def compile_time(settings: Settings, machine: Machine) -> Iterator[Comparison]:
    precision = "bf16" if "bf16" in machine.peak_gflops else "f32"
    case = make_llama(settings, precision)
    expected = case.expected()
    exported = export(case.model, case.inputs, settings)

    def first_result_ms(name: str, side: Compiled | Worker) -> float:
        check_agreement(name, side.outputs(), expected, TOLERANCE[DTYPES[precision]])
        return side.facts["first_result_s"] * 1e3

    def ours(*flags: object) -> float:
        return first_result_ms("hpc", Compiled(exported, *flags))

    def theirs() -> float:
        with Worker(Peer(inductor=True), case.model, case.inputs, settings) as worker:
            return first_result_ms("torch.compile", worker)

    timers: dict[str, Callable[[], float]] = {
        "hpc": ours,
        "hpc --tp 2 --sp": partial(ours, "--tp", 2, "--sp"),
        "torch.compile": theirs,
    }
    samples = alternate(timers, min(settings.rounds, MAX_ROUNDS))
    rows = [Row(name, name != "torch.compile", ms) for name, ms in samples.items()]
    yield Comparison(f"compile, {precision}: {case}", rows)
