"""Starts hpc-run in the background, and watches its processes."""

import os
import subprocess
import time
from contextlib import contextmanager, suppress
from pathlib import Path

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
    def __init__(self, arguments, env):
        self.process = subprocess.Popen(
            [BIN / "hpc-run", *map(str, arguments)],
            env=tool_environment(env),
            stderr=subprocess.PIPE,
            text=True,
            process_group=0,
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
        # Loading takes far less CPU time than this.
        ticks = 0.3 * os.sysconf("SC_CLK_TCK")
        for pid in self.ranks:
            wait_until(lambda pid=pid: int(status_of(pid)[USER_TIME]) > ticks, 60)

    def finish(self):
        """Checks that all ends in time and leaves no rank; returns the message."""
        _, message = self.process.communicate(timeout=DEADLINE)
        for pid in self.ranks:
            wait_until(lambda pid=pid: (status_of(pid) or "Z")[STATE] == "Z", DEADLINE)
            assert not list(Path("/dev/shm").glob(f"*_{pid}_*"))
        return message


@contextmanager
def long_run(*arguments, ranks=2, env=None):
    """The artifact's `ranks` have started when this yields."""
    run = LongRun(arguments, env)
    with run.process:
        try:
            wait_until(lambda: len(run.children) == ranks, 60)
            run.ranks = run.children
            yield run
        finally:
            run.process.kill()
