import json
import os
import pty
import re
import resource
import subprocess
from contextlib import suppress
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch.optim import lr_scheduler

from support import (
    ADAMW,
    BIN,
    SGD,
    Recipe,
    assert_same_run,
    expect_error,
    hpc_run,
    save_model,
    save_tensors,
    save_trainable,
    tool_environment,
    train_eagerly,
)


@pytest.fixture
def step(training):
    """The arguments that train `training` on its batch."""
    return [training.artifact.path, "--inputs", training.artifact.model.inputs]


def read_log(path):
    return [
        json.loads(line, parse_constant=pytest.fail)
        for line in path.read_text().splitlines()
    ]


def rates_of_torch(decay, steps, warmup, lr, lr_min):
    """The composition that docs/hpc-run.md gives."""
    optimizer = torch.optim.SGD([torch.zeros(1)], lr)
    rest = steps - warmup
    if decay == "cosine":
        schedule = lr_scheduler.CosineAnnealingLR(optimizer, rest, lr_min)
    else:
        end = lr_min / lr if decay == "linear" else 1
        schedule = lr_scheduler.LinearLR(optimizer, 1, end, rest)
    if warmup:
        rise = lr_scheduler.LinearLR(optimizer, 1 / warmup, 1, warmup - 1)
        schedule = lr_scheduler.SequentialLR(optimizer, [rise, schedule], [warmup])
    rates = []
    for _ in range(steps):
        rates += schedule.get_last_lr()
        optimizer.step()
        schedule.step()
    return rates


@pytest.mark.parametrize(
    ("decay", "warmup", "lr_min"),
    [("constant", 3, 0), ("cosine", 0, 0), ("cosine", 2, 1e-3), ("linear", 3, 1e-3)],
)
def test_schedules_are_those_of_torch(trainable, training, decay, warmup, lr_min):
    recipe = replace(ADAMW, steps=6)
    flags = ["--lr-schedule", decay, "--warmup", warmup]
    run = replace(training, recipe=recipe).run(
        *flags, *["--lr-min", lr_min] * bool(lr_min)
    )
    rates = rates_of_torch(decay, recipe.steps, warmup, recipe.lr, lr_min)
    assert run.column("lr") == pytest.approx(rates, rel=1e-12)
    batches = [trainable.batch] * recipe.steps
    expected = train_eagerly(trainable.model, batches, recipe, rates)
    assert_same_run(run, expected, trainable.model, recipe)


def test_every_setting_reaches_the_optimizer(training):
    recipe = replace(ADAMW, weight_decay=0.3, betas=(0.5, 0.6), eps=0.01, clip=0.1)
    replace(training, recipe=recipe).check(outputs=True)


class Scale(torch.nn.Module):
    """The loss is the weight times the input, which is thus its gradient."""

    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.tensor([1.0, -2.0]))

    def forward(self, x):
        return (self.weight * x).sum()


@pytest.fixture(scope="module")
def scale(tmp_path_factory):
    # At this size, a gradient is as large as AdamW's eps.
    inputs = {"x": torch.tensor([1e-8, 3.0])}
    return save_trainable(Scale(), inputs, tmp_path_factory.mktemp("scale"))


@pytest.mark.parametrize("kind", [torch.optim.AdamW, torch.optim.SGD])
def test_the_defaults_are_those_of_torch(scale, kind, tmp_path):
    artifact = scale.compile(recipe=Recipe(kind.__name__.lower())).artifact
    job = [artifact.path, "--inputs", scale.saved.inputs]
    hpc_run(*job, "--steps=20", "--save-weights", tmp_path / "weights")
    model = Scale()
    optimizer = kind(model.parameters())
    for _ in range(20):
        optimizer.zero_grad()
        model(**scale.batch).backward()
        optimizer.step()
    weight = load_file(tmp_path / "weights")["weight"]
    torch.testing.assert_close(weight, model.weight.detach(), rtol=2e-6, atol=0)


def test_a_non_finite_step_is_as_if_it_had_not_been(scale, tmp_path):
    artifact = scale.compile(recipe=ADAMW).artifact.path
    good = ["--inputs", scale.saved.inputs]
    nan = save_tensors({"x": torch.tensor([1, torch.nan])}, tmp_path / "nan")
    files = ["--checkpoint", tmp_path / "saves", "--log", tmp_path / "log"]
    hpc_run(artifact, *good, *files)
    result = hpc_run(artifact, "--inputs", nan, *files, "--steps=3")
    assert "step 2 is skipped and changes no weight" in result.stderr
    hpc_run(artifact, *good, *files, "--steps=4", "--save-weights", tmp_path / "a")
    hpc_run(artifact, *good, "--steps=2", "--save-weights", tmp_path / "b")
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    log = read_log(tmp_path / "log")
    assert [line.get("skipped") for line in log] == [None, True, True, None]
    assert log[1]["loss"] is None


def test_saved_weights_are_the_whole_state(motley, motley_plan, tmp_path):
    files = ["--save-weights", tmp_path / "weights", "--grads", tmp_path / "grads"]
    hpc_run(motley_plan("--dp-shard=4"), "--inputs", motley.saved.inputs, *files)
    start, weights = motley.model.state_dict(), load_file(tmp_path / "weights")
    assert weights.keys() == start.keys()
    same = {name for name in start if torch.equal(start[name], weights[name])}
    assert same == {"frozen", "unused", "shift"}
    assert torch.equal(weights["head.weight"], weights["embed.weight"])
    trained = start.keys() - same - {"head.weight"}
    assert load_file(tmp_path / "grads").keys() == trained


def test_an_unused_weight_is_needed_only_to_save_it(motley, motley_plan, tmp_path):
    state = motley.model.state_dict()
    del state["unused"]
    weights = save_tensors(state, tmp_path / "weights")
    job = [motley_plan("--external-weights"), "--data=random", "--weights", weights]
    hpc_run(*job)
    save = ["--save-weights", tmp_path / "out"]
    expect_error("hpc-run", *job, *save, match="'unused' is missing")


def test_the_seed_and_the_step_choose_the_dropout(motley, motley_plan, tmp_path):
    def losses(seed):
        files = ["--log", tmp_path / "log", "--outputs", tmp_path / "outputs"]
        job = [motley_plan("--dp=2"), "--inputs", motley.saved.inputs, *files]
        hpc_run(*job, "--steps=3", "--lr=0", "--seed", seed)
        logged = [line["loss"] for line in read_log(tmp_path / "log")]
        output = load_file(tmp_path / "outputs")["loss"].item()
        assert output == pytest.approx(logged[-1], rel=1e-6)
        return logged

    assert losses(1) == losses(1)
    assert len({*losses(1), *losses(2), *losses(2**64 - 1)}) == 9


def test_a_forward_program_takes_the_seed(motley):
    forward = motley.saved.compile()
    first, again, other = (forward.run("--seed", seed)["logits"] for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


def test_check_compares_the_last_steps_outputs(trainable, step, tmp_path):
    expected = trainable.reference(ADAMW).outputs
    check = ["--check", save_tensors(expected, tmp_path / "outputs")]
    assert "outputs match" in hpc_run(*step, *ADAMW.runtime_flags(), *check).stdout
    expect_error("hpc-run", *step, *check, match="do not match")


def test_bench_stats_and_trace(step, tmp_path):
    files = {name: tmp_path / name for name in ("stats", "trace", "log")}
    flags = (f"--{name}={path}" for name, path in files.items())
    assert "over 2 steps" in hpc_run(*step, "--bench=2", *flags).stdout
    log = read_log(files["log"])
    assert len(log) == 5
    assert log[-1]["loss"] < log[0]["loss"]
    for rank in json.loads(files["stats"].read_text())["ranks"]:
        assert 1.9 < rank["optimizer_bytes"] / rank["parameter_bytes"] <= 2
    events = json.loads(files["trace"].read_text())["traceEvents"]
    steps = [e["args"]["step"] for e in events if e["name"] == "attention_backward"]
    # Two layers, in two micro-batches, on two ranks.
    assert sorted(steps) == [4] * 8 + [5] * 8


def test_info_describes_the_training(step):
    text = hpc_run(step[0], "--info").stdout
    for part in ("adamw", "2 micro-batches", "logits f32", "of optimizer state"):
        assert part in text


PROGRESS = r"step {}/30  loss \d\.\d+ .* \d+ tokens/s  0:00:\d\d left"


def test_progress_in_a_file_is_a_few_plain_lines(step):
    lines = hpc_run(*step, "--steps=30").stderr.splitlines()
    assert re.fullmatch(PROGRESS.format(1), lines[0])
    assert re.fullmatch(PROGRESS.format(30), lines[-2])
    assert len(lines) < 10


def test_progress_on_a_terminal_is_one_line(step):
    ours, theirs = pty.openpty()
    command = [BIN / "hpc-run", *step, "--steps=30", "--save-weights=/dev/null"]
    env = tool_environment({"TERM": "xterm"})
    with subprocess.Popen(command, stderr=theirs, env=env):
        os.close(theirs)
        text = ""
        with suppress(OSError):
            while chunk := os.read(ours, 4096):
                text += chunk.decode()
    os.close(ours)
    assert text.count("\n") == 1
    assert re.search(PROGRESS.format(1) + "\r.*" + PROGRESS.format(30), text)


@pytest.mark.parametrize(
    "flags",
    [
        "--steps=0",
        "--seed=-1",
        f"--seed={2**64}",
        "--lr=-1",
        "--lr=nan",
        "--lr=1e99",
        "--eps=0",
        "--betas=0.9",
        "--betas=0.9,1",
        "--betas=0.9,0.9,0.9",
        "--warmup=1.5",
        "--lr-schedule=step",
        "--lr-min=1e-4",
        "--lr-min=1 --lr-schedule=linear",
        "--data=random",
        "--shift-labels",
        "--checkpoint-every=2",
        "--checkpoint-keep=2",
        "--steps=2 --bench=2",
    ],
)
def test_a_bad_or_idle_flag_is_named(step, flags):
    expect_error("hpc-run", *step, *flags.split(), match=flags.split("=")[0])


@pytest.mark.parametrize("flag", ["--lr=0", "--clip=1", "--log=x", "--checkpoint=x"])
def test_a_forward_program_refuses_to_train(job, flag):
    expect_error("hpc-run", *job, flag, match=flag.split("=")[0] + ".*--train")


class Shifted(torch.nn.Module):
    """Computes on its tokens, which hides the size of the vocabulary."""

    def __init__(self):
        super().__init__()
        self.embed = torch.nn.Embedding(8, 2)

    def forward(self, input_ids):
        return self.embed(input_ids + 1).sum()


def test_tokens_that_cannot_be_checked_are_told_of(tokens, tmp_path):
    inputs = {"input_ids": torch.randint(7, (4, 8))}
    artifact = save_model(Shifted(), inputs, tmp_path).compile("--train").path
    assert "tokens are not checked" in hpc_run(artifact, "--data", tokens).stderr
    expect_error("hpc-run", artifact, "--data=random", match="give token files")


def test_flags_must_suit_the_model(scale):
    artifact = scale.compile(recipe=SGD).artifact.path
    expect_error("hpc-run", artifact, match="--inputs.*--data")
    expect_error("hpc-run", artifact, "--data=random", match=r"takes x f32\[2\]")
    for flag in ("--betas=0,0", "--eps=1"):
        expect_error("hpc-run", artifact, flag, match="is for AdamW")


@pytest.mark.parametrize("flag", ["--save-weights", "--grads", "--log", "--checkpoint"])
def test_a_bad_path_fails_before_the_first_step(motley_plan, tokens, flag):
    before = tokens.read_bytes()
    job = [motley_plan("--dp=2"), "--data", tokens, "--steps", 10**12]
    expect_error("hpc-run", *job, flag, tokens / "inside", match="cannot write")
    expect_error("hpc-run", *job, flag, tokens, match="overwrite|cannot write")
    assert tokens.read_bytes() == before


def test_a_trace_that_does_not_fit_costs_no_weights(motley_plan, tmp_path):
    files = ["--save-weights", tmp_path / "weights", "--trace", tmp_path / "trace"]
    result = subprocess.run(
        [BIN / "hpc-run", motley_plan("--dp=2"), "--data=random", "--steps=9", *files],
        env=tool_environment(None),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 16,) * 2),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert "trace': File too large" in result.stderr
    assert "frozen" in load_file(tmp_path / "weights")


def test_a_full_log_costs_no_training(step, tmp_path):
    save = ["--steps=3", "--save-weights"]
    hpc_run(*step, *save, tmp_path / "a")
    expect_error(
        "hpc-run", *step, *save, tmp_path / "b", "--log=/dev/full", match="full"
    )
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
