"""Runs hpc-run as one rank of mpirun or torchrun. Forked ranks are the reference."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
import torch
from launchers import Agents, finish, free_port, mpirun, start_mpirun, torchrun
from long_run import wait_until
from safetensors.torch import load_file

from support import (
    ADAMW,
    BIN,
    Run,
    assert_same_bits,
    expect_error,
    hpc_run,
    save_model,
    save_tensors,
)

CHECKPOINT_FILES = ("manifest.json", "model.safetensors", "optimizer.safetensors")


@pytest.fixture(scope="module")
def agents():
    """Every run finds the keys of the earlier ones, as after a restart."""
    return Agents()


def file_flags(folder, *kinds):
    folder.mkdir(exist_ok=True)
    return [f"--{kind}={folder / kind}" for kind in kinds]


def read_log(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_torchrun_trains_like_pytorch_and_like_forked_ranks(trainable, tmp_path):
    flags = ("--tp=2", "--sp", "--pp=2", "--microbatches=2")
    training = trainable.compile(*flags, recipe=ADAMW)
    status, text = torchrun(
        4,
        [
            *(training.artifact.path, "--inputs", trainable.saved.inputs),
            *(*ADAMW.runtime_flags(), "--threads=1"),
            *file_flags(tmp_path, "log", "grads", "save-weights"),
        ],
    )
    assert status == 0, text
    run = Run(
        log=read_log(tmp_path / "log"),
        gradients=load_file(tmp_path / "grads"),
        weights=load_file(tmp_path / "save-weights"),
    )
    assert_same_bits(run, training.check("--threads=1"))
    assert len(re.findall(rf"step {ADAMW.steps}\b", text)) == 1


class Outer(torch.nn.Module):
    def forward(self, x):
        return {"square": x[:, :, None] * x[:, None, :], "sum": x.sum(1)}


def test_results_larger_than_a_message_reach_rank_0(tmp_path):
    saved = save_model(Outer(), {"x": torch.randn(4, 1100)}, tmp_path)
    job = [saved.compile("--dp=2").path, "--inputs", saved.inputs, "--transport=mpi"]
    # Only rank 1 can see that this is wrong.
    wrong = {**saved.expected, "sum": saved.expected["sum"] + (torch.arange(4) == 3)}
    job += ["--check", save_tensors(wrong, tmp_path / "wrong"), "--bench=2"]
    job += file_flags(tmp_path, "outputs", "stats", "trace")
    status, text = mpirun(job, job)
    assert status == 1
    assert text.count("the worst is 'sum'") == text.count("median") == 1, text
    outputs = load_file(tmp_path / "outputs")
    assert torch.equal(outputs["square"], saved.expected["square"])
    ranks = json.loads((tmp_path / "stats").read_text())["ranks"]
    assert [rank["peak_rss_bytes"] > 0 for rank in ranks] == [True, True]
    events = json.loads((tmp_path / "trace").read_text())["traceEvents"]
    calls = [event for event in events if event["ph"] == "X"]
    assert {call["pid"] for call in calls} == {0, 1}
    assert all(0 < call["ts"] < 100e6 for call in calls)


def process_of_rank(rank, marker):
    for folder in Path("/proc").glob("[0-9]*"):
        try:
            if str(marker) in (folder / "cmdline").read_text() and (
                f"OMPI_COMM_WORLD_RANK={rank}\0" in (folder / "environ").read_text()
            ):
                return int(folder.name)
        except OSError:
            continue
    raise AssertionError(f"rank {rank} is not running")


def test_mpi_ranks_stop_save_and_resume_to_the_same_bytes(
    motley_plan, tokens, tmp_path
):
    results = ("grads", "save-weights", "outputs")

    def job(name, steps):
        return [
            *(motley_plan("--dp-shard=4"), "--data", tokens, "--shift-labels"),
            *("--steps", steps, "--threads=1"),
            *file_flags(tmp_path / name, "log", "checkpoint", *results),
        ]

    log = tmp_path / "mpi/log"
    with start_mpirun(*[[*job("mpi", 10**12), "--transport=mpi"]] * 4) as first:
        try:
            wait_until(lambda: log.exists() and log.stat().st_size > 0, 60)
            os.kill(process_of_rank(2, log), signal.SIGTERM)
        finally:
            status, text = finish(first)
    done = len(read_log(log))
    assert status == 128 + signal.SIGTERM, text
    assert text.count(f"stopped after {done} step") == 1
    assert {path.name for path in log.parent.iterdir()} == {"log", "checkpoint"}

    # With no --transport, these share memory.
    status, text = mpirun(*[[*job("mpi", done + 3), "--checkpoint-every=2"]] * 4)
    assert status == 0, text
    assert text.count(f"resuming after step {done},") == 1
    hpc_run(*job("forked", done + 3))
    saved = [f"checkpoint/step-{done + 3:08}/{name}" for name in CHECKPOINT_FILES]
    for name in (*results, *saved):
        files = [tmp_path / way / name for way in ("mpi", "forked")]
        assert files[0].read_bytes() == files[1].read_bytes(), name
    assert [line["step"] for line in read_log(log)] == list(range(1, done + 4))


@pytest.fixture
def other_file(tmp_path):
    """Gives a copy of a tensor file with other values."""

    def make(tensors):
        changed = {name: tensor.flip(0).clone() for name, tensor in tensors.items()}
        return save_tensors(changed, tmp_path / "other")

    return make


def assert_all_refuse(ranks, match, folder, status=1):
    files = file_flags(folder / "results", "outputs")
    actual, text = mpirun(*([*arguments, *files] for arguments in ranks))
    assert actual == status, text
    assert len(re.findall(f"hpc-run: error: .*?{match}", text, re.DOTALL)) == len(ranks)
    assert not list((folder / "results").iterdir())


def test_a_wrong_number_of_ranks(job, tmp_path):
    assert_all_refuse([job] * 3, "for 2 ranks, but mpirun started 3", tmp_path)


def test_a_file_that_one_rank_lacks(job, tmp_path):
    lacking = [*job[:-1], tmp_path / "absent"]
    assert_all_refuse([job, lacking], r"rank 1 on \S+: cannot open", tmp_path)


def test_different_artifacts(job, training, tmp_path):
    other = [training.artifact.path, *job[1:]]
    assert_all_refuse([job, other], "the artifact's checksum", tmp_path)


def test_different_flags_and_data(training, other_file, tmp_path):
    inputs = training.artifact.model.inputs
    job = [training.artifact.path, "--inputs"]
    ranks = [[*job, inputs], [*job, other_file(load_file(inputs)), "--lr=0.5"]]
    assert_all_refuse(ranks, "--lr is 0.5 here, and 0.001 on.*?the data is", tmp_path)


def test_different_weights(job, llama, other_file, tmp_path):
    other = [*job, "--weights", other_file(llama.state_dict())]
    assert_all_refuse([job, other], "the weights' checksum", tmp_path)


def test_a_transport_for_another_device(job, tmp_path):
    ranks = [[*job, "--transport=nccl"]] * 2
    assert_all_refuse(ranks, "nccl is for GPU ranks", tmp_path, status=2)


def test_a_launchers_only_task_forks_the_ranks(split):
    split.check(env={"SLURM_STEP_NUM_TASKS": "1", "SLURM_NTASKS": "8"})
    torchrun_in_srun = {"TORCHELASTIC_RUN_ID": "none", "SLURM_STEP_NUM_TASKS": "2"}
    split.check(env={**torchrun_in_srun, "WORLD_SIZE": "1"})


def test_tasks_of_another_mpi_do_not_each_run_the_job(job):
    # MPICH's mpirun in a Slurm job, which starts one helper for each host.
    env = {"SLURM_STEP_NUM_TASKS": "1", "MPI_LOCALNRANKS": "2", "PMI_SIZE": "2"}
    expect_error("hpc-run", *job, env=env, match="2 tasks, but MPI finds 1")


def test_no_rank_outlives_a_killed_torchrun(job):
    agents = Agents()
    parent = ["sh", "-c", '"$@" & wait', "sh"]
    with agents.workers([*job, "--timeout=60"], 2, absent=[1], via=parent) as [agent]:
        wait_until(lambda: agents.store.check(["hpc/latest"]), 60)
        agent.kill()
        # Its output ends only when the rank does.
        assert finish(agent) == (-signal.SIGKILL, "")


def test_cpu_ranks_of_torchrun_need_one_host(agents, job):
    for status, text in agents.run(job, size=2, per_host=1):
        assert status == 1
        assert "need MPI; start hpc-run with mpirun or srun" in text


def test_ranks_that_never_come_are_named(agents, job):
    [(status, text)] = agents.run([*job, "--timeout=1"], size=3, absent=(1, 2))
    assert status == 1
    assert "waiting for rank 1, rank 2 in the meeting at the start" in text
    [(status, text)] = agents.run([*job, "--timeout=1"], size=3, absent=(0, 2))
    assert status == 1
    assert "waiting for rank 0 in" in text


def test_rank_0_serves_the_store_if_no_agent_does(agents, job):
    env = {"TORCHELASTIC_USE_AGENT_STORE": False, "MASTER_PORT": free_port()}
    lead, other = agents.run(job, size=2, env=env)
    assert (lead[0], other[0]) == (0, 0), (lead, other)
    assert "Computed" in lead[1]
    assert "Computed" not in other[1]


def test_a_slow_save_outlasts_the_timeout_but_a_lost_rank_does_not(
    agents, training, tmp_path
):
    def saving_with(fault):
        job = [training.artifact.path, "--inputs", training.artifact.model.inputs]
        job += ["--checkpoint", tmp_path / fault, "--timeout=4"]
        faults = {
            "LD_PRELOAD": BIN.parent / "lib/libhpc_disk_faults.so",
            "FAULT_FOLDER": tmp_path / fault,
            "FAULT": fault,
            # Amid the shards.
            "FAULT_AT": 10,
            "FAULT_COUNT": 6,
        }
        return agents.workers(job, size=2, env=faults)

    with saving_with("kill") as (lead, survivor):
        assert finish(lead)[0] == -signal.SIGKILL
        # The two wait at the same time.
        with saving_with("slow") as ranks:
            lead, other = map(finish, ranks)
        status, text = finish(survivor)
    assert (lead[0], other) == (0, (0, "")), lead
    assert (tmp_path / "slow/step-00000001").exists()
    assert status == 1
    assert "timed out after 4 s waiting for rank 0 in the collective" in text
