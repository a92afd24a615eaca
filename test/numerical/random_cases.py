"""Draws models and plans for the property tests.

A new kind of parallelism needs one function, listed in `KINDS`.
"""

import os
from dataclasses import dataclass, field

import pytest
from small_models import VariedConfig

MAX_RANKS = 8


def seeds(count):
    """Parametrises `seed`. HPC_TEST_SEEDS=500 makes a longer search."""
    return pytest.mark.parametrize(
        "seed", range(int(os.environ.get("HPC_TEST_SEEDS", count)))
    )


def draw_config(draw, tp):
    kv_heads = draw.choice([1, tp, 2 * tp])
    return VariedConfig(
        vocabulary=draw.randint(2, 70),
        heads=max(kv_heads, tp) * draw.randint(1, 3),
        kv_heads=kv_heads,
        head_dim=draw.choice([3, 4, 10, 16, 24]),
        mlp_width=draw.randint(1, 70),
        layers=draw.randint(1, 2),
        fused=draw.random() < 0.5,
        qk_norm=draw.random() < 0.5,
        bias=draw.random() < 0.5,
        tied=draw.random() < 0.5,
    )


def draw_override(draw):
    module = draw.choice(["*.out", "*.down", "*.gate_up.parts.0"])
    return f"--shard={module}={draw.choice(['colwise', 'rowwise', 'replicate'])}"


@dataclass
class Plan:
    """Flags, and what they ask of the model and the batch."""

    flags: list[str] = field(default_factory=list)
    ranks: int = 1
    heads_multiple: int = 1
    batch_multiple: int = 1
    sequence_multiple: int = 1
    least_layers: int = 1

    def add_ranks(self, draw, flag, degrees):
        degree = draw.choice([n for n in degrees if n * self.ranks <= MAX_RANKS])
        self.ranks *= degree
        self.flags.append(f"{flag}={degree}")
        return degree


def tensor_parallel(draw, plan):
    plan.heads_multiple = tp = plan.add_ranks(draw, "--tp", [1, 2, 2, 3, 4])
    if draw.random() < 0.5:
        plan.flags.append("--sp")
        plan.sequence_multiple *= tp
    if draw.random() < 0.3:
        plan.flags.append(draw_override(draw))


def data_parallel(draw, plan):
    plan.batch_multiple *= plan.add_ranks(draw, "--dp", [1, 1, 2, 3])


def fully_sharded(draw, plan):
    plan.batch_multiple *= plan.add_ranks(draw, "--dp-shard", [1, 1, 2, 3, 4])


def microbatches(draw, plan):
    count = draw.choice([1, 2, 3, 4])
    plan.flags.append(f"--microbatches={count}")
    plan.batch_multiple *= count


def recomputation(draw, plan):
    plan.flags.append(f"--recompute={draw.choice(['none', 'selective', 'full'])}")


def pipeline(draw, plan):
    stages = plan.add_ranks(draw, "--pp", [1, 1, 2, 2, 3])
    if stages == 1:
        return
    schedule = draw.choice(["gpipe", "1f1b", "interleaved", "zero-bubble"])
    virtual = 2 if schedule == "interleaved" else draw.choice([1, 1, 2])
    parts = stages * virtual
    plan.least_layers = parts + draw.randint(0, 1)
    cuts = [0, *sorted(draw.sample(range(1, plan.least_layers), parts - 1))]
    split = draw.choice(["auto", "uniform", ",".join(map(str, cuts))])
    plan.flags += [
        f"--schedule={schedule}",
        f"--virtual-stages={virtual}",
        f"--split={split}",
    ]


KINDS = [
    pipeline,
    tensor_parallel,
    data_parallel,
    fully_sharded,
    microbatches,
    recomputation,
]


def draw_plan(draw):
    """In any order, so that no kind always gets the ranks that the others leave."""
    plan = Plan()
    for kind in draw.sample(KINDS, len(KINDS)):
        kind(draw, plan)
    return plan
