"""Starts hpc-run once for each rank, on loopback, as other launchers do."""

import socket
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from pathlib import Path

from torch.distributed import TCPStore

from support import BIN, tool_environment

TOOLS = Path(sys.executable).parent
LOOPBACK = "127.0.0.1"
MPIRUN = [TOOLS / "mpirun", "--oversubscribe", "--allow-run-as-root"]
MPIRUN += ["--mca", "pml", "ob1", "--mca", "btl", "tcp,self", "--bind-to", "none"]
ON_LOOPBACK = ["--mca", "btl_tcp_if_include", "lo"]


def start(command, env=None):
    return subprocess.Popen(
        list(map(str, command)),
        env=tool_environment(env),
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    """Returns its status and all that it printed."""
    try:
        text, _ = process.communicate(timeout=100)
    finally:
        process.terminate()
    return process.returncode, text


def start_mpirun(*ranks):
    """Each of `ranks` is one rank's arguments."""
    command = [*MPIRUN, *ON_LOOPBACK]
    for arguments in ranks:
        command += ["-n", 1, BIN / "hpc-run", *arguments, ":"]
    return start(command[:-1])


def mpirun(*ranks):
    return finish(start_mpirun(*ranks))


def free_port():
    with socket.create_server((LOOPBACK, 0)) as listener:
        return listener.getsockname()[1]


def torchrun(ranks, arguments, env=None):
    command = [TOOLS / "torchrun", f"--nproc-per-node={ranks}", "--no-python"]
    command += [f"--master-addr={LOOPBACK}", f"--master-port={free_port()}"]
    return finish(start([*command, BIN / "hpc-run", *arguments], env))


class Agents:
    """What torchrun's agents give their workers: a store, and an environment.

    Unlike those, it kills nobody when one fails, so each rank's own end shows.
    """

    def __init__(self):
        listener = socket.create_server((LOOPBACK, 0))
        self.port = listener.getsockname()[1]
        self.store = TCPStore(
            LOOPBACK,
            self.port,
            is_master=True,
            wait_for_workers=False,
            master_listen_fd=listener.detach(),
        )

    @contextmanager
    def workers(self, arguments, size, per_host=None, absent=(), env=None, via=()):
        per_host = per_host or size
        with ExitStack() as stack:
            processes = []
            for rank in sorted(set(range(size)) - set(absent)):
                place = {
                    "TORCHELASTIC_RUN_ID": "none",
                    "TORCHELASTIC_USE_AGENT_STORE": True,
                    "MASTER_ADDR": LOOPBACK,
                    "MASTER_PORT": self.port,
                    "RANK": rank,
                    "WORLD_SIZE": size,
                    "LOCAL_RANK": rank % per_host,
                    "LOCAL_WORLD_SIZE": per_host,
                    # Hosts whose GPUs have the same numbers.
                    "NCCL_HOSTID": rank // per_host,
                    # As inside `srun torchrun ...`.
                    "SLURM_STEP_NUM_TASKS": 7,
                    **(env or {}),
                }
                variables = {name: str(value) for name, value in place.items()}
                process = start([*via, BIN / "hpc-run", *arguments], variables)
                processes.append(stack.enter_context(process))
                stack.callback(process.kill)
            yield processes

    def run(self, *arguments, **options):
        with self.workers(*arguments, **options) as processes:
            return [finish(process) for process in processes]
