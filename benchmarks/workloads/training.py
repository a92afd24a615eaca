"""Whole training steps on one rank: forward, backward and AdamW."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

from benchmarks.contest import Contest
from benchmarks.harness import Settings
from benchmarks.llama import (
    LlamaCase,
    make_llama_training,
    make_smol_training,
    make_tiny_training,
)
from benchmarks.machine import Machine
from benchmarks.ours import Trained, export
from benchmarks.report import Comparison


def llama_train(settings: Settings, machine: Machine) -> Iterator[Comparison]:
    case = make_llama_training(settings)
    return compare("llama-train", case, machine.peak_gflops, settings, machine)


def tiny_train(settings: Settings, machine: Machine) -> Iterator[Comparison]:
    # A few steps of milliseconds would end before the CPU has warmed up.
    settings = replace(settings, steps=30 * settings.steps)
    return compare(
        "tiny-train", make_tiny_training(settings), ["f32"], settings, machine
    )


def smol_train(settings: Settings, machine: Machine) -> Iterator[Comparison]:
    case = make_smol_training(settings)
    settings = settings.at_most(rounds=3, steps=1)
    return compare("smol-train", case, [machine.best_precision], settings, machine)


def compare(
    name: str,
    case: LlamaCase,
    precisions: Iterable[str],
    settings: Settings,
    machine: Machine,
) -> Iterator[Comparison]:
    expected = case.expected()
    exported = export(case.model, case.inputs, settings)
    for precision in precisions:
        with Contest(case, expected, precision, settings) as contest:
            contest.add("hpc", Trained(exported, "--precision", precision))
            if machine.best_precision == "f32":
                side = Trained(exported, "--precision", "bf16")
                contest.add("hpc --precision bf16", side, "bf16")
            contest.add_training_peers()
            rows = contest.run()
        floor_ms = machine.floor_ms(case.step_flops(), precision)
        yield Comparison(f"{name}, {precision}: {case}", rows, floor_ms)
