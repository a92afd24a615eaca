"""Whole runs of CUDA artifacts, against the doubles of NVIDIA's libraries."""

import json
import re
import shutil
from dataclasses import replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hpc.testing import TOLERANCE
from numerical.small_models import Lambda, each_plan
from runtime.launchers import MPIRUN, ON_LOOPBACK, finish, start
from support import (
    ADAMW,
    BIN,
    SGD,
    assert_same_bits,
    assert_same_run,
    expect_error,
    hpc_run,
    save_model,
    save_tensors,
    save_trainable,
    train_eagerly,
)
from support.cuda import compile_for_cuda, needs_cuda

pytestmark = needs_cuda
CLIPPED = replace(ADAMW, clip=0.5, steps=4)


@pytest.fixture(scope="module")
def one_gpu(tiny_llama):
    return compile_for_cuda(tiny_llama, "--microbatches=2", recipe=CLIPPED)


def journals(folder):
    """What each rank has asked of its GPU; see Note in doubles/Machine.h."""
    return [path.read_text() for path in folder.glob("gpu*")]


def test_forward(tiny_llama):
    artifact, env = compile_for_cuda(tiny_llama.saved, "--arch=sm_80", "--tp=2")
    artifact.check("--bench=1", env=env)


def test_graphs_are_replayed_and_change_no_bit(one_gpu, tmp_path):
    training, env = one_gpu
    env = env | {"HPC_DOUBLE_JOURNAL": str(tmp_path)}
    replayed = training.check(outputs=True, env=env)
    (journal,) = journals(tmp_path)
    # The first step and the evaluation run call by call.
    assert journal.count("cgcw") == CLIPPED.steps - 1

    assert_same_bits(training.run(env=env | {"HPC_CUDA_GRAPHS": "0"}), replayed)
    (journal,) = journals(tmp_path)
    assert "g" not in journal
    # One stretch of launches for each step: no wait or allocation cuts it.
    assert len(re.findall("k[kc]*", journal)) == CLIPPED.steps


def test_resuming_and_tracing_change_no_bit(one_gpu, tmp_path):
    training, env = one_gpu
    whole = training.run(env=env)
    checkpoint = f"--checkpoint={tmp_path / 'checkpoint'}"
    replace(training, recipe=replace(CLIPPED, steps=2)).run(checkpoint, env=env)
    trace = tmp_path / "trace.json"
    resumed = training.run(checkpoint, f"--trace={trace}", env=env)
    assert_same_bits(resumed, replace(whole, log=whole.log[2:]))
    events = json.loads(trace.read_text())["traceEvents"]
    matmuls = [event["dur"] for event in events if event["name"] == "matmul"]
    assert matmuls
    assert min(matmuls) > 0


@each_plan(
    "--tp=2 --sp --pp=2 --microbatches=2",
    "--dp-shard=2 --recompute=full --precision=bf16",
)
def test_training_on_several_gpus(tiny_llama, plan, tmp_path):
    training, env = compile_for_cuda(tiny_llama, *plan)
    dtype = torch.bfloat16 if "--precision=bf16" in plan else torch.float32
    env |= {"HPC_DOUBLE_JOURNAL": str(tmp_path)}
    training.check(tolerance=TOLERANCE[dtype], env=env)
    counts = [journal.count("cgcw") for journal in journals(tmp_path)]
    assert counts == [SGD.steps - 1] * (4 if "--pp=2" in plan else 2)


class Dropping(nn.Module):
    """Given the mask that it returned, it repeats that step in eager PyTorch."""

    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(16, 16)

    def forward(self, x, kept=None):
        x = self.linear(x).sigmoid()
        x = F.dropout(x, 0.5) if kept is None else 2 * x * kept
        return {"loss": x.square().mean(), "kept": x != 0}


def test_each_replay_draws_the_mask_that_the_cpu_does(tmp_path):
    saved = save_trainable(Dropping(), {"x": torch.randn(8, 16)}, tmp_path)
    on_cpu = saved.compile()
    masks = [
        replace(on_cpu, recipe=replace(SGD, steps=steps)).run(outputs=True).outputs
        for steps in range(1, SGD.steps + 1)
    ]
    batches = [saved.batch | {"kept": mask["kept"]} for mask in masks]
    training, env = compile_for_cuda(saved)
    expected = train_eagerly(saved.model, batches, SGD)
    assert_same_run(training.run(outputs=True, env=env), expected, saved.model, SGD)


def test_an_id_out_of_range(one_gpu, tiny_llama, tmp_path):
    training, env = one_gpu
    ids = tiny_llama.batch["input_ids"].clone()
    ids[-1, 3] = 4500
    inputs = save_tensors(tiny_llama.batch | {"input_ids": ids}, tmp_path / "inputs")
    arguments = [training.artifact.path, "--inputs", inputs]
    expect_error("hpc-run", *arguments, match="'input_ids' holds 4500", env=env)


@pytest.fixture(scope="module")
def four_ranks(tiny_llama):
    return compile_for_cuda(tiny_llama.saved, "--arch=sm_90", "--tp=2", "--dp=2")


def test_a_launcher_may_show_each_rank_only_its_own_gpu(four_ranks, tmp_path):
    artifact, env = four_ranks
    expected = save_tensors(artifact.model.expected, tmp_path / "expected")
    show = ["sh", "-c", 'CUDA_VISIBLE_DEVICES=$OMPI_COMM_WORLD_RANK exec "$@"', "sh"]
    run = [BIN / "hpc-run", artifact.path, "--inputs", artifact.model.inputs]
    command = [*MPIRUN, *ON_LOOPBACK, "-n", 4, *show, *run, "--check", expected]
    status, text = finish(start(command, env | {"HPC_DOUBLE_GPUS": "1"}))
    assert status == 0, text


def test_info_needs_no_gpu(four_ranks):
    assert "sm_90" in hpc_run(four_ranks[0].path, "--info").stdout


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [
        ("HPC_DOUBLE_GPUS", 0, "driver finds none"),
        ("HPC_DOUBLE_GPUS", 1, "too few GPUs: ranks 0 and 1"),
        ("HPC_DOUBLE_GPUS", 3, "too few GPUs: this host runs 4 ranks, and has 3"),
        ("HPC_DOUBLE_ARCH", 86, r"compiled for sm_90.*sm_86.*--arch sm_80"),
        ("HPC_DOUBLE_DRIVER", 11080, "too old: it supports CUDA 11.8"),
        ("HPC_DOUBLE_MEMORY", 4096, r"needs [\d.]+ KiB .* has 4.0 KiB free"),
        ("HPC_CUDA_GRAPHS", "yes", "HPC_CUDA_GRAPHS is 'yes'"),
    ],
)
def test_a_host_that_does_not_suffice(four_ranks, variable, value, message, tmp_path):
    artifact, env = four_ranks
    files = ["--inputs", artifact.model.inputs, "--outputs", tmp_path / "outputs"]
    env = env | {variable: str(value)}
    expect_error("hpc-run", artifact.path, *files, match=message, env=env)


def test_no_driver_or_no_gpu(four_ranks):
    artifact, _ = four_ranks
    arguments = [artifact.path, "--inputs", artifact.model.inputs]
    env = {"CUDA_VISIBLE_DEVICES": ""}
    expect_error("hpc-run", *arguments, match="needs a GPU.*--device cpu", env=env)


def test_a_fallback_needs_a_libtorch_with_cuda(tmp_path):
    model = Lambda(lambda _, x: x.sort().values + 1)
    artifact, env = compile_for_cuda(save_model(model, {"x": torch.rand(8)}, tmp_path))
    arguments = [artifact.path, "--inputs", artifact.model.inputs]
    expect_error("hpc-run", *arguments, match="sort.*LibTorch has no CUDA", env=env)


def test_no_plugin(four_ranks, tmp_path):
    artifact, _ = four_ranks
    alone = shutil.copy(BIN / "hpc-run", tmp_path)
    arguments = [artifact.path, "--inputs", artifact.model.inputs]
    expect_error(alone, *arguments, match="CUDA plug-in.*nvcc")
