"""Hosts on one machine: network namespaces joined by a bridge. Needs root and iproute2."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass


def _ip(*words: str) -> str:
    return subprocess.run(["ip", *words], check=True, capture_output=True, text=True).stdout


@dataclass(frozen=True)
class Host:
    namespace: str
    address: str

    @property
    def prefix(self) -> list[str]:
        """Runs the command that follows on this host."""
        return ["ip", "netns", "exec", self.namespace]

    def traffic(self) -> tuple[int, int]:
        """Bytes sent and received by the host's interface, Ethernet headers included."""
        link = json.loads(_ip("-n", self.namespace, "-j", "-s", "link", "show", "eth0"))[0]
        return link["stats64"]["tx"]["bytes"], link["stats64"]["rx"]["bytes"]


@contextmanager
def hosts(count: int) -> Iterator[list[Host]]:
    """Their network is closed: nothing leads from it to this machine's own or beyond."""
    with ExitStack() as cleanup:

        def namespace(role: str) -> str:
            name = f"weir-{os.getpid()}-{role}"
            _ip("netns", "add", name)
            cleanup.callback(_ip, "netns", "delete", name)
            return name

        switch = namespace("switch")
        _ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        made = [Host(namespace(str(i)), f"10.77.0.{i + 1}") for i in range(count)]
        for i, host in enumerate(made):
            peer = ["peer", "name", "eth0", "netns", host.namespace]
            _ip("-n", switch, "link", "add", f"port{i}", "type", "veth", *peer)
            _ip("-n", switch, "link", "set", f"port{i}", "master", "bridge0", "up")
            _ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
            # One segment a packet, so that the counters see every header that a wire would carry.
            _ip("-n", host.namespace, "link", "set", "eth0", "gso_max_segs", "1", "up")
            _ip("-n", host.namespace, "link", "set", "lo", "up")
        yield made
