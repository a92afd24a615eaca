"""One artifact runs any number of rows, if the model treats them independently."""

import json

import pytest
import torch
from torch import nn
from torch.export import Dim
from torch.nn import functional as F

import hpc
from support import (
    SavedModel,
    assert_matches,
    eager_outputs,
    expect_error,
    hpc_run,
    randomize,
    save_tensors,
)
from support.cuda import compile_for_cuda, needs_cuda

HIDDEN, VOCABULARY, BOUND = 16, 11, 600


class Tokens(nn.Module):
    """A row of zeros has the id -1 and divides by zero, so dead rows would show."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(VOCABULARY, HIDDEN)
        self.norm = nn.RMSNorm(HIDDEN)
        self.moe = hpc.nn.MoE(HIDDEN, 8, 4, 2, shared_size=8)

    def forward(self, shift, x, ids):
        h = x / x.abs().sum(-1, keepdim=True) + self.embed(ids - 1) + shift
        y = h + self.moe(self.norm(h).view(x.shape[0], HIDDEN))
        return {"y": y, "sums": y.sum(-1), "twice": 2 * shift}

    @staticmethod
    def batch(rows):
        return {
            "shift": torch.randn(HIDDEN),
            "x": torch.randn(rows, HIDDEN),
            "ids": torch.randint(1, VOCABULARY + 1, (rows,)),
        }


class Sequences(nn.Module):
    def __init__(self):
        super().__init__()
        self.qkv = nn.Linear(HIDDEN, 3 * HIDDEN)
        self.out = nn.Linear(HIDDEN, HIDDEN)
        self.moe = hpc.nn.MoE(HIDDEN, 8, 4, 2)

    def forward(self, x):
        q, k, v = self.qkv(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        mixed = F.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        return self.moe(x.flatten(0, 1)).view_as(x)

    @staticmethod
    def batch(rows):
        return {"x": torch.randn(rows, 12, HIDDEN)}


def save_varying(model, folder, varying, max_rows=None):
    batch = model.batch(5)
    hpc.export(model, batch, folder / "m.pt2", varying=varying, max_rows=max_rows)
    inputs = save_tensors(batch, folder / "example.safetensors")
    return SavedModel(folder / "m.pt2", inputs, eager_outputs(model, batch))


def write_batch(artifact, batch):
    return save_tensors(batch, artifact.path.with_name("batch.safetensors"))


def check_counts(artifact, model, counts, env=None):
    """Returns what --stats says of each run."""
    stats, path = [], artifact.path.with_name("stats.json")
    for rows in counts:
        batch = model.batch(rows)
        inputs = write_batch(artifact, batch)
        outputs = artifact.run("--stats", path, inputs=inputs, env=env)
        assert_matches(outputs, eager_outputs(model, batch))
        stats.append(json.loads(path.read_text()))
    return stats


def arenas(stats):
    return [run["ranks"][0]["arena_bytes"] for run in stats]


@pytest.fixture(scope="module")
def bounded(tmp_path_factory):
    model = randomize(Tokens())
    folder = tmp_path_factory.mktemp("bounded")
    return model, save_varying(model, folder, ["x", "ids"], BOUND)


@pytest.mark.parametrize(
    "plan",
    ["", "--ep=2", "--ep=4 --moe-dispatch=pull", "--dp=3", "--dp-shard=2 --etp=2"],
)
def test_any_count_up_to_the_bound(bounded, plan):
    model, saved = bounded
    artifact = saved.compile(*plan.split())
    assert artifact.plan["varying_rows"]["max"] == BOUND
    reserved = arenas(check_counts(artifact, model, [0, 1, 3, 259, BOUND]))
    assert set(reserved) == {artifact.plan["predicted"]["arena_bytes"]}


def test_bad_inputs_are_errors(bounded):
    model, saved = bounded
    artifact = saved.compile("--ep=2")
    info = hpc_run(artifact.path, "--info").stdout
    assert "x f32[rows, 16], ids i64[rows]" in info
    assert f"0 to {BOUND} rows" in info
    late = model.batch(259)
    late["ids"][-1] = 78
    for batch, message in [
        (model.batch(BOUND + 1), f"have {BOUND + 1} rows.*takes 0 to {BOUND} rows"),
        (late | {"x": torch.randn(7, HIDDEN)}, r"'ids' is i64\[259\]; expected i64\[7"),
        (late, ["77", "input 'ids'(?! or)"]),
    ]:
        inputs = write_batch(artifact, batch)
        output = inputs.with_name("out.safetensors")
        flags = ["--inputs", inputs, "--outputs", output]
        expect_error("hpc-run", artifact.path, *flags, match=message)


@pytest.mark.parametrize("plan", ["--dp=2", "--tp=2 --sp"])
def test_storage_grows_without_a_bound_even_with_an_example(plan, tmp_path):
    model = randomize(Sequences())
    saved = save_varying(model, tmp_path, ["x"])
    artifact = saved.compile(*plan.split(), "--example", saved.inputs).check()
    small, large = arenas(check_counts(artifact, model, [1, 1001]))
    assert large > 100 * small


@needs_cuda
def test_cuda(bounded):
    model, saved = bounded
    artifact, env = compile_for_cuda(saved)
    check_counts(artifact, model, [0, 515], env)


class Formula(nn.Module):
    def __init__(self, formula):
        super().__init__()
        self.w = nn.Parameter(torch.randn(4))
        self.formula = formula

    def forward(self, x):
        return self.formula(x, self.w)


def save_formula(formula, folder):
    model, batch = Formula(formula), {"x": torch.randn(6, 4)}
    program = torch.export.export(model, (), batch, dynamic_shapes=[{0: Dim.AUTO}])
    torch.export.save(program, folder / "m.pt2")
    inputs = save_tensors(batch, folder / "example.safetensors")
    return SavedModel(folder / "m.pt2", inputs, eager_outputs(model, batch))


TIED_ROWS = {
    # These two change only beyond the counts that the compiler tries.
    "cumsum makes a constant": lambda x, w: (
        x * w * (torch.ones(x.shape[0]).cumsum(0) <= 200)[:, None]
    ),
    "makes a constant": lambda x, w: (x * w).triu(-200),
    "reduce.* combines": lambda x, w: x - x.mean(0),
    "softmax.* combines": lambda x, w: x.softmax(0),
    "cumsum|combines|position": lambda x, w: x.cumsum(0),
    "computes with the number": lambda x, w: x * x.shape[0],
    "depends on the number": lambda x, w: x * torch.ones_like(x).sum(0),
    "position": lambda x, w: x + torch.ones_like(x).cumsum(0),
    "no multiple|right only if": lambda x, w: x[::2] * w,
    "right only if": lambda x, w: x + w if x.shape[0] != 1000 else x,
    "output 'output0'": lambda x, w: (x + w).T,
}


@pytest.mark.parametrize("reason", TIED_ROWS)
def test_rows_that_depend_on_each_other_stay_fixed(reason, tmp_path):
    saved = save_formula(TIED_ROWS[reason], tmp_path)
    saved.refuse(match=["cannot vary", reason, "--example"])


def test_an_example_keeps_its_size_where_rows_cannot_vary(tmp_path):
    saved = save_formula(lambda x, w: x - (x * w).mean(0), tmp_path)
    artifact = saved.compile("--example", saved.inputs).check()
    assert artifact.plan["varying_rows"] is None
    inputs = write_batch(artifact, {"x": torch.randn(7, 4)})
    expect_error("hpc-run", artifact.path, "--inputs", inputs, match=r"f32\[6, 4\]")


def test_a_plan_that_needs_fixed_shapes_says_so(bounded, tmp_path):
    bounded[1].refuse("--train", match=["--train needs fixed shapes", "--example"])
    # No rank needs another's rows for this output, but each holds all of them.
    saved = save_formula(lambda x, w: (x + w, torch.ones_like(x)), tmp_path)
    saved.refuse("--dp=2", match=["splits the rows of 'output1'", "--example"])
    saved.compile("--dp=2", "--example", saved.inputs).check()


def test_export_refuses_rows_that_cannot_vary(tmp_path):
    for rows, options, message in [
        (5, {"varying": ["z"]}, r"varying names \['z'\]"),
        (1, {"varying": ["x"]}, "at least 2"),
        (5, {"varying": ["x", "shift"]}, "one dimension 0"),
        (5, {"varying": ["x", "ids"], "max_rows": 4}, "max_rows is 4"),
        (5, {"max_rows": 9}, "name them"),
    ]:
        with pytest.raises(ValueError, match=message):
            hpc.export(Tokens(), Tokens.batch(rows), tmp_path / "m.pt2", **options)
