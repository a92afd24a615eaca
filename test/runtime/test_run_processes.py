"""Ends a long run in each way that it can end."""

import os
import re
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support import BIN, tool_environment

DEADLINE = 5
# Indices into what `status_of` returns.
STATE, PARENT, USER_TIME, START_TIME = 0, 1, 11, 19


def wait_until(condition, seconds):
    end = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < end, f"still not so after {seconds} s"
        time.sleep(0.01)


def status_of(pid):
    """The fields of /proc/PID/stat from the state on, or None if it is gone."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    return None


class LongRun:
    def __init__(self, arguments, folder):
        self.folder = folder
        self.process = subprocess.Popen(
            [BIN / "hpc-run", *map(str, arguments), f"--bench={10**12}"],
            env=tool_environment(),
            stderr=subprocess.PIPE,
            text=True,
        )

    @property
    def children(self):
        """In the order they were forked, which is that of their ranks."""
        statuses = {
            int(p.name): status_of(p.name) for p in Path("/proc").glob("[0-9]*")
        }
        started = [
            (int(status[START_TIME]), pid)
            for pid, status in statuses.items()
            if status and int(status[PARENT]) == self.process.pid
        ]
        return [pid for _, pid in sorted(started)]

    def wait_for_steps(self):
        wait_until(lambda: len(self.children) == 2, 60)
        self.ranks = self.children
        # Loading takes far less CPU time than this.
        ticks = 0.3 * os.sysconf("SC_CLK_TCK")
        for pid in self.ranks:
            wait_until(lambda pid=pid: int(status_of(pid)[USER_TIME]) > ticks, 60)

    def finish(self):
        """Checks that all ends in time and leaves nothing; returns the message."""
        _, message = self.process.communicate(timeout=DEADLINE)
        for pid in self.ranks:
            wait_until(lambda pid=pid: (status_of(pid) or "Z")[STATE] == "Z", DEADLINE)
            assert not list(Path("/dev/shm").glob(f"*_{pid}_*"))
        assert not list(self.folder.iterdir())
        return message


@pytest.fixture
def run(job, tmp_path):
    files = ["--outputs", tmp_path / "outputs", "--stats", tmp_path / "stats"]
    run = LongRun([*job, *files, "--timeout", 2], tmp_path)
    with run.process:
        try:
            run.wait_for_steps()
            yield run
        finally:
            run.process.kill()


@pytest.mark.parametrize("rank", [0, 1])
def test_a_killed_rank_is_named(run, rank):
    os.kill(run.ranks[rank], signal.SIGKILL)
    assert f"rank {rank} was killed by signal 9" in run.finish()
    assert run.process.returncode == 1


def test_a_stopped_rank_is_named_with_the_collective(run):
    os.kill(run.ranks[1], signal.SIGSTOP)
    assert re.search(r"rank 1 in the collective (all_|reduce_scatter)", run.finish())
    assert run.process.returncode == 1


@pytest.mark.parametrize("sent", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_leaves_nothing_behind(run, sent):
    run.process.send_signal(sent)
    assert run.finish() == ""
    assert run.process.returncode == -sent


def test_suspending_the_whole_job_is_no_timeout(run):
    everyone = [run.process.pid, *run.ranks]
    for sent, seconds in ((signal.SIGSTOP, 2.5), (signal.SIGCONT, 0.3)):
        for pid in everyone:
            os.kill(pid, sent)
        time.sleep(seconds)
    assert run.process.poll() is None


def test_two_jobs_do_not_collide(run, split):
    split.check()
    assert run.process.poll() is None
