"""The step of llama-train in f32, on two ranks of one thread."""

from collections.abc import Iterator

from benchmarks.contest import Contest
from benchmarks.harness import Settings
from benchmarks.llama import make_llama_training
from benchmarks.machine import Machine
from benchmarks.ours import Trained, export
from benchmarks.peers.pytorch import SPLIT_RANKS
from benchmarks.report import Comparison
from benchmarks.workloads.pipeline import compare_pipelines

#: Our flags, by PyTorch's name for the same plan.
PLANS = {
    "DTensor": f"--tp {SPLIT_RANKS} --sp",
    "DDP": f"--dp {SPLIT_RANKS}",
    "FSDP2": f"--dp-shard {SPLIT_RANKS}",
}


def split(settings: Settings, machine: Machine) -> Iterator[Comparison]:
    settings = settings.at_most(rounds=5, steps=3)
    case = make_llama_training(settings, SPLIT_RANKS)
    expected = case.expected()
    exported = export(case.model, case.inputs, settings)
    floor_ms = machine.floor_ms(case.step_flops(), "f32", SPLIT_RANKS)
    for peer, flags in PLANS.items():
        with Contest(case, expected, "f32", settings) as contest:
            alone = Trained(exported, threads=SPLIT_RANKS)
            contest.add(f"hpc, one rank of {SPLIT_RANKS} threads", alone)
            contest.add(f"hpc {flags}", Trained(exported, *flags.split(), threads=1))
            contest.add_training_peers(peer)
            rows = contest.run()
        yield Comparison(f"split, {flags}: {case}", rows, floor_ms)
    yield compare_pipelines(settings, machine)
