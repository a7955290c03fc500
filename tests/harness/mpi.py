"""Starts MPI ranks, on this machine's loopback or with one on each host."""

import os
import shlex
from collections.abc import Sequence
from pathlib import Path

from tests.harness.namespaces import Host

# mpirun calls this script in place of ssh. It gives each host a name of its own, because MPI tells
# machines apart by their names.
AGENT = """#!/bin/sh
name=$1
shift
case $name in
{cases}
esac
exec ip netns exec "$namespace" unshare --uts sh -c "hostname $name; $*"
"""


def _mpirun(ranks: int, **settings: str) -> list[str]:
    words = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none"]
    oversubscribed = ranks > len(os.sched_getaffinity(0))
    for name, value in {
        "pml": "ob1",
        "mpi_yield_when_idle": f"{oversubscribed:d}",
        **settings,
    }.items():
        words += ["--mca", name, value]
    return [*words, "--stdin", "none", "-n", str(ranks)]


def on_loopback(ranks: int) -> list[str]:
    """Returns the words that start a command as `ranks` ranks on this machine."""
    return _mpirun(ranks, btl="self,vader", oob_tcp_if_include="lo", plm="isolated")


def on_hosts(made: Sequence[Host], folder: Path) -> list[str]:
    """Returns the words that start one rank on each host. Writes a script into `folder`."""
    cases = [f"{host.address}) namespace={shlex.quote(host.namespace)} ;;" for host in made]
    (agent := folder / "agent").write_text(AGENT.format(cases="\n".join(cases)))
    agent.chmod(0o755)
    words = _mpirun(
        len(made),
        btl="self,tcp",
        btl_tcp_if_include="eth0",
        oob_tcp_if_include="eth0",
        plm_rsh_agent=str(agent),
        plm_rsh_no_tree_spawn="1",
    )
    return [*made[0].prefix, *words, "--host", ",".join(host.address for host in made)]
