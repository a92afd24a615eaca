"""What the runtime adds to a pipeline: transfers, reports, checkpoints, failures."""

import json
import os
import re
import signal
from dataclasses import replace

import pytest
import torch
from long_run import long_run, wait_until
from safetensors.torch import load_file

from hpc.models.llama import Llama, LlamaConfig
from support import (
    ADAMW,
    assert_same_bits,
    assert_same_run,
    hpc_run,
    randomize,
    save_tensors,
    save_trainable,
)

CONFIG = LlamaConfig(
    vocab_size=101,
    hidden_size=32,
    intermediate_size=48,
    num_layers=4,
    tie_embeddings=True,
)
RECIPE = replace(ADAMW, clip=0.5, steps=4)


@pytest.fixture(scope="module")
def tied(tmp_path_factory):
    torch.manual_seed(0)
    # One micro-batch's activations are 2 KiB, eight times a stressed buffer.
    ids = torch.randint(CONFIG.vocab_size, (4, 16))
    inputs = {"input_ids": ids, "labels": ids}
    folder = tmp_path_factory.mktemp("tied")
    return save_trainable(randomize(Llama(CONFIG)), inputs, folder)


@pytest.fixture(scope="module")
def interleaved(tied):
    plan = ["--pp=2", "--virtual-stages=2", "--schedule=interleaved", "--tp=2"]
    return tied.compile(*plan, "--microbatches=4", "--split=uniform", recipe=RECIPE)


@pytest.fixture(scope="module")
def deep(tied):
    plan = ["--pp=4", "--schedule=zero-bubble", "--microbatches=4", "--split=uniform"]
    return tied.compile(*plan, recipe=RECIPE)


def job_of(training):
    return [training.artifact.path, "--inputs", training.artifact.model.inputs]


@pytest.mark.parametrize("plan", ["interleaved", "deep"])
def test_tiny_buffers_and_delays_change_no_bit(request, plan):
    training = request.getfixturevalue(plan)
    calm = training.check(outputs=True)
    for seed in range(3):
        stressed = training.run(outputs=True, env={"HPC_STRESS": str(seed)})
        assert_same_bits(stressed, calm)
        assert torch.equal(stressed.outputs["logits"], calm.outputs["logits"])


def test_a_checkpoint_moves_between_splits(tied, interleaved, deep, tmp_path):
    saves = ["--checkpoint", tmp_path / "saves"]
    log = []
    for steps, training in enumerate([deep, interleaved, deep, interleaved], 1):
        run = replace(training, recipe=replace(RECIPE, steps=steps)).run(*saves)
        log += run.log
    assert_same_run(replace(run, log=log), tied.reference(RECIPE), tied.model, RECIPE)
    names = load_file(tmp_path / "saves/step-00000004/model.safetensors").keys()
    assert names == dict(tied.model.named_parameters()).keys()


def test_a_shared_weight_loads_from_its_other_name(tied, deep, tmp_path):
    state = {name: tensor * 2 for name, tensor in tied.model.state_dict().items()}
    whole = save_tensors(state, tmp_path / "whole")
    del state["model.embed_tokens.weight"]
    aliased = save_tensors(state, tmp_path / "aliased")
    assert_same_bits(deep.run("--weights", aliased), deep.run("--weights", whole))


def test_reports_are_by_stage(deep, tmp_path):
    stats, trace = tmp_path / "stats", tmp_path / "trace"
    printed = hpc_run(*job_of(deep), "--bench=1", "--stats", stats, "--trace", trace)
    stats = json.loads(stats.read_text())
    assert f"idle for {stats['idle_share']:.1%}" in printed.stdout
    planned = deep.artifact.plan["pipeline"]["stages"]
    for stage, (rank, plan) in enumerate(zip(stats["ranks"], planned, strict=True)):
        assert rank["stage"] == stage
        assert 0 < rank["idle_share"] < 1
        # The rest are constants.
        assert 0 <= rank["parameter_bytes"] - 4 * plan["parameter_values"] < 4096

    events = json.loads(trace.read_text())["traceEvents"]
    for stage in range(4):
        tasks = [
            e["args"] for e in events if e.get("cat") == "Task" and e["pid"] == stage
        ]
        for kind in ("forward", "backward"):
            ran = [(t["part"], t["microbatch"]) for t in tasks if t["kind"] == kind]
            assert ran == [(stage, microbatch) for microbatch in range(4)]

    info = hpc_run(deep.artifact.path, "--info").stdout
    assert re.search(r"(?s)4 ranks, pp 4.*stage 3\n.*receive", info)


@pytest.fixture
def run(deep, tmp_path):
    log = tmp_path / "log"
    flags = ["--steps", 10**12, "--timeout=1", "--log", log]
    with long_run(*job_of(deep), *flags, "--checkpoint", tmp_path, ranks=4) as run:
        wait_until(lambda: log.exists() and log.stat().st_size > 0, 60)
        yield run


def test_a_stage_that_dies_is_named(run):
    os.kill(run.ranks[2], signal.SIGKILL)
    assert "rank 2 (stage 2) was killed by signal 9" in run.finish()
    assert run.process.returncode == 1


@pytest.mark.parametrize("stage", [0, 2, 3])
def test_a_stage_that_stalls_is_named_and_not_those_that_wait(run, stage):
    os.kill(run.ranks[stage], signal.SIGSTOP)
    assert f"waiting for rank {stage} (stage {stage}) in " in run.finish()
    assert run.process.returncode == 1


def test_a_signal_stops_all_stages_at_one_step(run, deep, tmp_path):
    run.process.terminate()
    run.finish()
    (saved,) = tmp_path.glob("step-*")
    steps = json.loads((saved / "manifest.json").read_text())["step"]
    hpc_run(*job_of(deep), "--steps", steps, "--checkpoint", tmp_path / "again")
    again = tmp_path / "again" / saved.name / "manifest.json"
    assert again.read_text() == (saved / "manifest.json").read_text()
