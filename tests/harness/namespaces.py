"""Simulates hosts with network namespaces that a bridge joins. Needs root and iproute2."""

import ctypes
import os
import signal
import subprocess
import urllib.request
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path


def _run(*words: str) -> str:
    done = subprocess.run(words, capture_output=True, text=True, timeout=60)
    if done.returncode != 0:
        raise OSError(f"{' '.join(words)}: {done.stderr.strip()}")
    return done.stdout


def _ip(*words: str) -> str:
    return _run("ip", *words)


@dataclass(frozen=True)
class Host:
    """One simulated host. `port` is its interface on the bridge, in the namespace `switch`."""

    namespace: str
    address: str
    switch: str
    port: str

    @property
    def prefix(self) -> list[str]:
        """The words to put before a command so that it runs on this host."""
        return ["ip", "netns", "exec", self.namespace]

    @property
    def _handle(self) -> Path:
        return Path("/run/netns", self.namespace)

    def enter(self) -> None:
        """Moves the calling thread into this host's network namespace."""
        with self._handle.open() as handle:
            if ctypes.CDLL(None, use_errno=True).setns(handle.fileno(), 0) != 0:
                raise OSError(ctypes.get_errno(), f"cannot enter {self.namespace}")

    def get(self, url: str) -> str:
        """Fetches `url` from this host. Returns an empty string if that fails."""
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with ThreadPoolExecutor(1) as thread, suppress(OSError):
            thread.submit(self.enter).result()
            with thread.submit(opener.open, url, timeout=10).result() as reply:
                return str(reply.read().decode())
        return ""

    def kill_processes(self) -> None:
        """Kills every process that is in this host's namespace."""
        for pid in _ip("netns", "pids", self.namespace).split():
            with suppress(ProcessLookupError):
                os.kill(int(pid), signal.SIGKILL)

    def traffic(self) -> tuple[int, int]:
        """Returns the bytes that the host has sent and received, with Ethernet headers."""
        table = Path("/proc/thread-self/net/dev")
        here = self._handle.samefile("/proc/thread-self/ns/net")
        text = table.read_text() if here else _run(*self.prefix, "cat", str(table))
        counters = text.partition("eth0:")[2].split()
        return int(counters[8]), int(counters[0])


def shape(made: Iterable[Host], bits_per_second: float) -> None:
    """Limits the rate of each host's link in both directions. A rate of 0 removes the limit."""
    burst = max(bits_per_second / 8 * 1e-3, 3100)  # a millisecond's bytes, or two packets
    bucket = ["tbf", "rate", f"{bits_per_second:.0f}", "burst", f"{burst:.0f}", "latency", "100ms"]
    queue = bucket if bits_per_second else ["noqueue"]
    for host in made:
        for namespace, device in ((host.namespace, "eth0"), (host.switch, host.port)):
            _run("tc", "-n", namespace, "qdisc", "replace", "dev", device, "root", *queue)


def describe_link(bits_per_second: float) -> str:
    if bits_per_second >= 1e9:
        return f"{bits_per_second / 1e9:g} Gbit/s"
    return f"{bits_per_second / 1e6:g} Mbit/s" if bits_per_second else "Unshaped"


@contextmanager
def hosts(
    count: int, single_segments: bool = True, subnet: str = "10.77.0"
) -> Iterator[list[Host]]:
    """Creates `count` hosts. Their network has no route to this machine's own or beyond.

    `single_segments` turns segmentation offload off. The interface counters then include every
    header that a real link would carry, but sending takes more CPU time than with a real card.
    """
    with ExitStack() as cleanup:

        def namespace(role: str) -> str:
            name = f"weir-{os.getpid()}-{role}"
            _ip("netns", "add", name)
            cleanup.callback(_ip, "netns", "delete", name)
            return name

        switch = namespace("switch")
        _ip("-n", switch, "link", "add", "bridge0", "up", "type", "bridge")
        made = [
            Host(namespace(str(i)), f"{subnet}.{i + 1}", switch, f"port{i}") for i in range(count)
        ]
        for host in made:
            peer = ["peer", "name", "eth0", "netns", host.namespace]
            _ip("-n", switch, "link", "add", host.port, "type", "veth", *peer)
            _ip("-n", switch, "link", "set", host.port, "master", "bridge0", "up")
            _ip("-n", host.namespace, "address", "add", f"{host.address}/24", "dev", "eth0")
            segments = ["gso_max_segs", "1"] if single_segments else []
            _ip("-n", host.namespace, "link", "set", "eth0", *segments, "up")
            _ip("-n", host.namespace, "link", "set", "lo", "up")
        yield made
