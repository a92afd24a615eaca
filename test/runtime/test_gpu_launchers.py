"""GPU ranks of torchrun and mpirun, against the doubles of NVIDIA's libraries."""

import json
import re
import signal
from contextlib import ExitStack, contextmanager

import pytest
from launchers import Agents, finish, free_port, mpirun
from long_run import wait_until

from support import hpc_run
from support.cuda import compile_for_cuda, needs_cuda

pytestmark = needs_cuda
RANKS = 4
RESULTS = ("grads", "save-weights", "outputs")


@pytest.fixture(scope="module")
def gpus(motley, tokens):
    """The arguments and the environment of a job."""
    training, env = compile_for_cuda(motley, f"--dp-shard={RANKS}")
    return [training.artifact.path, "--data", tokens, "--shift-labels"], env


def test_hosts_of_torchrun_and_mpirun_give_the_bytes_of_forked_ranks(
    gpus, tmp_path, monkeypatch
):
    job, env = gpus

    def arguments(name, steps):
        folder = tmp_path / name
        folder.mkdir(exist_ok=True)
        kinds = (*RESULTS, "checkpoint", "stats")
        return [*job, f"--steps={steps}", *(f"--{k}={folder / k}" for k in kinds)]

    ends = Agents().run(arguments("peers", 2), size=RANKS, per_host=1, env=env)
    assert [status for status, _ in ends] == [0] * RANKS, ends
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    status, text = mpirun(*[arguments("peers", 4)] * RANKS)
    assert status == 0, text
    assert "resuming after step 2" in text
    hpc_run(*arguments("forked", 4))
    for name in RESULTS:
        files = [tmp_path / way / name for way in ("peers", "forked")]
        assert files[0].read_bytes() == files[1].read_bytes(), name
    ranks = json.loads((tmp_path / "peers/stats").read_text())["ranks"]
    assert all(rank["device_bytes"] > rank["arena_bytes"] for rank in ranks)


def test_every_rank_hears_that_a_host_has_too_few_gpus(gpus):
    job, env = gpus
    for status, text in Agents().run(job, RANKS, env=env | {"HPC_DOUBLE_GPUS": 2}):
        assert status == 1
        assert "too few GPUs" in text


@contextmanager
def survivors_of(lost, gpus, log):
    """Trains on a host for each rank, and stops one. Rank 0 has the store."""
    job, env = gpus
    job = [*job, "--steps", 10**12, "--log", log, "--timeout=4"]
    env = env | {"TORCHELASTIC_USE_AGENT_STORE": False, "MASTER_PORT": free_port()}
    with Agents().workers(job, RANKS, per_host=1, env=env) as ranks:
        wait_until(lambda: log.exists() and log.stat().st_size > 0, 60)
        ranks.pop(lost).send_signal(signal.SIGSTOP)
        yield ranks


def test_a_lost_host_is_named_by_all_others(gpus, tmp_path):
    with ExitStack() as stack:
        # The second job starts while the first waits for its timeout.
        jobs = {
            lost: stack.enter_context(survivors_of(lost, gpus, tmp_path / str(lost)))
            for lost in (RANKS - 1, 0)
        }
        for lost, survivors in jobs.items():
            expected = rf"timed out after 4 s waiting for rank {lost} in \w"
            for status, text in map(finish, survivors):
                assert status == 1
                assert re.search(expected, text), text
