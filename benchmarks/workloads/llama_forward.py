"""All logits of the reference model."""

from collections.abc import Iterator
from contextlib import ExitStack
from functools import partial

from benchmarks.harness import Settings, alternate, check_agreement, progress
from benchmarks.llama import DTYPES, make_llama
from benchmarks.machine import Machine
from benchmarks.ours import Compiled, export
from benchmarks.peers.pytorch import Worker, peers_for
from benchmarks.report import Comparison, Row
from hpc.testing import TOLERANCE


def llama_forward(settings: Settings, machine: Machine) -> Iterator[Comparison]:
    for precision in machine.peak_gflops:
        with ExitStack() as workers:
            comparison = compare(settings, machine, precision, workers)
        yield comparison


def compare(
    settings: Settings, machine: Machine, precision: str, workers: ExitStack
) -> Comparison:
    case = make_llama(settings, precision)
    expected = case.expected()
    sides: dict[str, Compiled | Worker] = {}

    def add(name: str, side: Compiled | Worker, precision: str = precision) -> None:
        tolerance = TOLERANCE[DTYPES[precision]]
        side.facts["error"] = check_agreement(name, side.outputs(), expected, tolerance)
        progress(f"{name} agrees")
        sides[name] = side

    exported = export(case.model, case.inputs, settings)
    add("hpc", Compiled(exported))
    add("hpc --tp 2 --sp", Compiled(exported, "--tp", 2, "--sp"))
    if "bf16" not in machine.peak_gflops:
        # PyTorch's emulated bf16 is too slow to be a peer; our own f32 is one.
        narrow = make_llama(settings, "bf16")
        add(
            "hpc, bf16", Compiled(export(narrow.model, narrow.inputs, settings)), "bf16"
        )
    for peer in peers_for(DTYPES[precision]):
        worker = Worker(peer, case.model, case.inputs, settings)
        add(peer.name, workers.enter_context(worker))

    timers = {
        name: partial(side.step_ms, settings.steps) for name, side in sides.items()
    }
    samples = alternate(timers, settings.rounds)
    rows = [
        Row(name, isinstance(side, Compiled), samples[name], side.facts)
        for name, side in sides.items()
    ]
    floor_ms = case.forward_flops() / machine.peak_gflops[precision] / 1e6
    return Comparison(f"llama-forward, {precision}: {case}", rows, floor_ms)
