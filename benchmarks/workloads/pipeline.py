"""The part of `split` that has two pipeline stages."""

import json
from dataclasses import replace
from statistics import median

from benchmarks.contest import Contest
from benchmarks.harness import Settings
from benchmarks.llama import make_pipeline_training
from benchmarks.machine import Machine
from benchmarks.ours import Trained, export
from benchmarks.peers.pytorch import MICROBATCHES, SPLIT_RANKS
from benchmarks.report import Comparison

VIRTUAL_STAGES = 2
#: Times of a forward, a backward and its weight-gradient part, as matmuls have them.
F, B, W = 1, 2, 1
#: For each of our schedules, a stage's idle time for each stage beyond the first.
BUBBLES = {
    "gpipe": F + B,
    "1f1b": F + B,
    f"interleaved --virtual-stages {VIRTUAL_STAGES}": (F + B) / VIRTUAL_STAGES,
    "zero-bubble": F + B - 2 * W,
    "zero-bubble --split fine": F + B - 2 * W,
    f"zero-bubble --split fine --virtual-stages {VIRTUAL_STAGES}": (
        (F + B - 2 * W) / VIRTUAL_STAGES
    ),
}
PEER_SCHEDULES = ("1F1B", "GPipe", "Interleaved1F1B")
#: These split the backward pass, which PyTorch cannot do to a compiled module.
EAGER_PEER_SCHEDULES = ("InterleavedZeroBubble", "ZBVZeroBubble")


def formula_idle_share(bubble: float) -> float:
    """For stages of equal time, and free communication."""
    idle = (SPLIT_RANKS - 1) * bubble
    return idle / (idle + MICROBATCHES * (F + B))


def compare_pipelines(settings: Settings, machine: Machine) -> Comparison:
    case = make_pipeline_training(settings, SPLIT_RANKS * VIRTUAL_STAGES, MICROBATCHES)
    exported = export(case.model, case.inputs, settings)
    flags = f"--pp {SPLIT_RANKS} --microbatches {MICROBATCHES}"
    plan = settings.scratch / "plan.json"
    ours = []
    with Contest(case, case.expected(), "f32", settings) as contest:
        alone = Trained(exported, threads=SPLIT_RANKS)
        contest.add(f"hpc, one rank of {SPLIT_RANKS} threads", alone)
        for schedule, bubble in BUBBLES.items():
            words = f"{flags} --schedule {schedule}".split()
            side = Trained(exported, *words, "--plan", plan, threads=1)
            planned = json.loads(plan.read_text())["pipeline"]["idle_share"]
            side.facts["planned_idle_share"] = planned
            side.facts["formula_idle_share"] = formula_idle_share(bubble)
            contest.add(f"hpc --schedule {schedule}", side)
            ours.append(side)
        add_pipeline_peers(contest)
        rows = contest.run()
    for side in ours:
        side.facts["idle_share"] = median(stats["idle_share"] for stats in side.stats)
    floor_ms = machine.floor_ms(case.step_flops(), "f32", SPLIT_RANKS)
    return Comparison(f"split, {flags}: {case}", rows, floor_ms)


def add_pipeline_peers(contest: Contest) -> None:
    """Eager and Inductor, each with the fastest schedule that it can run."""
    peer = contest.add_eager_training("pipelining", PEER_SCHEDULES[0])
    peer = contest.add_fastest(replace(peer, schedule=name) for name in PEER_SCHEDULES)
    others = (replace(peer, schedule=name) for name in EAGER_PEER_SCHEDULES)
    contest.add_fastest([peer, *others])
    contest.add_peer(replace(peer, inductor=True))
