"""Trains with hpc-run under mpirun over TCP, and loses a rank or a host."""

import json
import os
import re
import signal
from contextlib import contextmanager, suppress

import pytest
from launchers import MPIRUN, ON_LOOPBACK, finish, start
from long_run import STATE, status_of, wait_until
from safetensors.torch import load_file
from two_hosts import two_hosts

from support import ADAMW, BIN, Run, assert_same_bits

pytestmark = pytest.mark.skipif(
    not (BIN.parent / "lib/libhpc_mpi.so").exists(), reason="built without MPI"
)

RANKS = range(4)
TIMEOUT = 3
# A cut link would swallow what the far ranks print, so each has its own files.
RECORD_RANK = 'to="$0/$OMPI_COMM_WORLD_RANK"; echo $$ > "$to.pid"; exec "$@" 2> "$to"'


@pytest.fixture(scope="module")
def pipeline(trainable):
    flags = ("--tp=2", "--sp", "--pp=2", "--microbatches=2")
    return trainable.compile(*flags, recipe=ADAMW)


@pytest.fixture(scope="module")
def forked_run(pipeline):
    """Over shared memory, and held to eager PyTorch."""
    return pipeline.check("--threads=1")


def rank_command(pipeline, folder, *flags):
    inputs = pipeline.trainable.saved.inputs
    command = [BIN / "hpc-run", pipeline.artifact.path, "--inputs", inputs]
    return [*command, "--threads=1", f"--log={folder / 'log'}", *flags]


def train(mpirun, pipeline, folder, *flags):
    files = [f"--{kind}={folder / kind}" for kind in ("grads", "save-weights")]
    rank = rank_command(pipeline, folder, *ADAMW.runtime_flags(), *files, *flags)
    status, text = finish(start([*mpirun, "-n", len(RANKS), *rank]))
    assert status == 0, text
    return Run(
        log=[json.loads(line) for line in (folder / "log").read_text().splitlines()],
        gradients=load_file(folder / "grads"),
        weights=load_file(folder / "save-weights"),
    )


@contextmanager
def doomed_run(mpirun, pipeline, folder, *flags):
    """Yields the ranks' process ids once they train, and then awaits their end."""
    folder.mkdir()
    flags += (f"--steps={10**12}", f"--timeout={TIMEOUT}")
    rank = ["sh", "-c", RECORD_RANK, folder, *rank_command(pipeline, folder, *flags)]
    pids = []
    # mpirun itself waits for a host that is cut off. Killed, it leaves its files.
    env = {"TMPDIR": str(folder)}
    with start([*mpirun, "-n", len(RANKS), *rank], env) as process:
        try:
            log = folder / "log"
            wait_until(lambda: log.exists() and log.stat().st_size > 0, 60)
            pids = [int((folder / f"{rank}.pid").read_text()) for rank in RANKS]
            yield pids
            wait_until(lambda: not any(map(is_running, pids)), TIMEOUT + 20)
        finally:
            for pid in filter(is_running, pids):
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            process.kill()


def is_running(pid):
    return (status_of(pid) or "Z")[STATE] != "Z"


def assert_blames(folder, rank, lost, host=r"\S+"):
    text = (folder / str(rank)).read_text()
    who = ", ".join(rf"rank {other} \(stage {other // 2}\)" for other in lost)
    call = "(the collective|a receive|a send)"
    expected = f"after {TIMEOUT} s waiting for {who} in {call} .* processes on {host} "
    assert re.search(expected, text), text


def test_trains_to_the_bits_of_shared_memory(pipeline, forked_run, tmp_path):
    run = train([*MPIRUN, *ON_LOOPBACK], pipeline, tmp_path, "--transport=mpi")
    assert_same_bits(run, forked_run)


def test_every_rank_names_a_stopped_one(pipeline, tmp_path):
    folder = tmp_path / "long"
    mpirun = [*MPIRUN, *ON_LOOPBACK]
    with doomed_run(mpirun, pipeline, folder, "--transport=mpi") as pids:
        os.kill(pids[3], signal.SIGSTOP)
    for rank in (0, 1, 2):
        assert_blames(folder, rank, [3])


def test_trains_on_two_hosts_until_their_link_is_cut(pipeline, forked_run, tmp_path):
    folder = tmp_path / "long"
    with two_hosts(tmp_path) as hosts:
        assert_same_bits(train(hosts.mpirun, pipeline, tmp_path), forked_run)
        with doomed_run(hosts.mpirun, pipeline, folder):
            hosts.cut_link()
    for rank in (0, 1):
        assert_blames(folder, rank, [2, 3], "far")
    for rank in (2, 3):
        assert_blames(folder, rank, [0, 1], "near")
