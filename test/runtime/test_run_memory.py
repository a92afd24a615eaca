import json
import re

import numpy as np
import pytest
import torch
from torch import nn

from support import BIN, hpc_run, save_model, save_tensors

OVERHEAD_BYTES = 60_000_000


def assert_steps_allocate_nothing(*job, steps_flag):
    env = {"LD_PRELOAD": str(BIN.parent / "lib/libhpc_count_allocations.so")}

    def allocations(steps):
        result = hpc_run(*job, steps_flag, steps, env=env)
        return int(re.search(r"allocations: (\d+)", result.stderr)[1])

    # Printing the times may take an allocation more or less.
    few = allocations(10)
    assert few > 100
    assert allocations(100) == pytest.approx(few, abs=2)


@pytest.mark.parametrize(
    ("plan", "threads"), [((), 2), (("--tp", 2), 1), (("--tp", 2, "--sp"), 2)]
)
def test_a_steady_step_allocates_nothing(saved, plan, threads):
    job = [saved.compile(*plan).path, "--inputs", saved.inputs, "--threads", threads]
    assert_steps_allocate_nothing(*job, steps_flag="--bench")


@pytest.mark.parametrize("plan", ["--tp=2", "--pp=2"])
def test_a_training_step_allocates_nothing(trainable, tokens, plan):
    artifact = trainable.saved.compile("--train", plan, "--microbatches=4")
    job = [artifact.path, "--data", tokens, "--threads=2", "--clip=1"]
    assert_steps_allocate_nothing(*job, "--log=/dev/null", steps_flag="--steps")


def test_tokens_that_were_read_do_not_stay_resident(motley_plan, tmp_path):
    tokens, stats = tmp_path / "tokens.npy", tmp_path / "stats"
    np.save(tokens, np.ones(2 * OVERHEAD_BYTES // 8, np.int64))
    hpc_run(motley_plan(), "--data", tokens, "--steps=1000", "--stats", stats)
    (rank,) = json.loads(stats.read_text())["ranks"]
    assert rank["peak_rss_bytes"] < OVERHEAD_BYTES


class Large(nn.Module):
    """Each weight, the input `x` and its output is larger than the allowance."""

    def __init__(self):
        super().__init__()
        self.up = nn.Linear(2048, 16384, bias=False)
        self.down = nn.Linear(16384, 2048, bias=False)

    def forward(self, h, x):
        return self.down(self.up(h).relu()), x * 2


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    folder = tmp_path_factory.mktemp("large")
    model = Large()
    inputs = {"h": torch.randn(1, 4, 2048), "x": torch.randn(1, 4, 5_000_000)}
    saved = save_model(model, inputs, folder)
    wide = {name: tensor.double() for name, tensor in model.state_dict().items()}
    weights = save_tensors(wide, folder / "weights")
    return saved, weights, save_tensors(saved.expected, folder / "reference")


@pytest.mark.parametrize(("tp", "converted"), [(1, False), (2, True)])
def test_a_rank_holds_little_besides_its_share(large, tmp_path, tp, converted):
    saved, weights, reference = large
    artifact = saved.compile("--tp", tp, *["--external-weights"] * converted)
    stats = tmp_path / "stats.json"
    artifact.check(
        "--check", reference, "--stats", stats, *["--weights", weights] * converted
    )
    share = 2 * 2048 * 16384 * 4 / tp
    for rank in json.loads(stats.read_text())["ranks"]:
        assert share <= rank["parameter_bytes"] < 1.02 * share
        planned = rank["parameter_bytes"] + rank["arena_bytes"]
        assert planned < rank["peak_rss_bytes"] <= planned + OVERHEAD_BYTES


class Widening(nn.Module):
    """Its weights and moments, and the output `wide`, each exceed the allowance."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.randn(40, 1_000_000))

    def forward(self, x):
        return {"loss": (x @ self.weight).sum(), "wide": x.repeat(1, 2_000_000) * 2}


def test_training_holds_little_besides_its_plan(tmp_path):
    saved = save_model(Widening(), {"x": torch.randn(1, 40)}, tmp_path)
    job = [saved.compile("--train").path, "--inputs", saved.inputs]
    stats = tmp_path / "stats.json"

    def arena_bytes(*flags):
        hpc_run(*job, "--stats", stats, *flags)
        (rank,) = json.loads(stats.read_text())["ranks"]
        parts = ("parameter_bytes", "optimizer_bytes", "arena_bytes")
        assert rank["peak_rss_bytes"] <= sum(map(rank.get, parts)) + OVERHEAD_BYTES
        return rank["arena_bytes"]

    # The moments fill more than one of the blocks that checksums cover.
    saves = ["--checkpoint", tmp_path / "saves"]
    step = arena_bytes(*saves)
    both = arena_bytes(*saves, "--steps=3", "--outputs", tmp_path / "outputs")
    wide = saved.expected["wide"].nbytes
    assert step < wide <= both < wide + step / 2
