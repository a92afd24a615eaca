"""Two hosts for mpirun: network namespaces with host names, joined by a veth pair."""

import os
import shlex
import signal
import subprocess
from contextlib import ExitStack, contextmanager, suppress

import pytest
from launchers import MPIRUN

# Reserved for documentation. The namespaces have no other link.
NETWORK = "192.0.2.0/24"
ADDRESSES = {"near": "192.0.2.1", "far": "192.0.2.2"}


def ip(*arguments):
    command = ["ip", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def namespace_of(host):
    return f"hpc-test-{os.getpid()}-{host}"


def remove(host):
    for pid in ip("netns", "pids", namespace_of(host)).split():
        with suppress(ProcessLookupError):
            os.kill(int(pid), signal.SIGKILL)
    ip("netns", "delete", namespace_of(host))


def enter(host):
    """The start of a command that runs on `host`."""
    name_it = f'hostname {host} && exec "$@"'
    namespaces = ["ip", "netns", "exec", namespace_of(host), "unshare", "--uts"]
    return [*namespaces, "sh", "-c", name_it, "sh"]


def write_far_shell(folder):
    """Like ssh, it takes a host and then the words of a shell's command."""
    path = folder / "enter-far"
    path.write_text(f'#!/bin/sh\nshift\nexec {shlex.join(enter("far"))} sh -c "$*"\n')
    path.chmod(0o755)
    return path


class TwoHosts:
    def __init__(self, folder):
        self.mpirun = [
            *enter("near"),
            *MPIRUN,
            *("--prtemca", "plm_ssh_agent", write_far_shell(folder)),
            *("--mca", "btl_tcp_if_include", NETWORK),
            *("--host", ",".join(f"{address}:2" for address in ADDRESSES.values())),
        ]

    def cut_link(self):
        ip("-n", namespace_of("far"), "link", "set", "far", "down")


@contextmanager
def two_hosts(folder):
    """Each has two slots. Skips the test where namespaces cannot be made."""
    with ExitStack() as stack:
        try:
            for host in ADDRESSES:
                ip("netns", "add", namespace_of(host))
                stack.callback(remove, host)
            ip(
                *("-n", namespace_of("near"), "link", "add", "near", "type", "veth"),
                *("peer", "name", "far", "netns", namespace_of("far")),
            )
        except (OSError, subprocess.CalledProcessError) as error:
            reason = getattr(error, "stderr", error)
            pytest.skip(f"cannot make two linked network namespaces: {reason}")
        for host, address in ADDRESSES.items():
            inside = ("-n", namespace_of(host))
            ip(*inside, "address", "add", f"{address}/24", "dev", host)
            for link in ("lo", host):
                ip(*inside, "link", "set", link, "up")
        yield TwoHosts(folder)
