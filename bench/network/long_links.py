"""Compares dense pushes and a late worker's download with a plain TCP copy, on a long link."""

import signal
import socket
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from statistics import median

from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.cluster import Cluster
from tests.harness.paths import BIN, ROOT, released_bin
from tests.harness.processes import report, wait_for
from tests.harness.tcp_relay import Direction, Relay

JOB = ROOT / "bench" / "wide.yaml"
ROUND_TRIP = 0.1
LINK = 1e9
LEAST_DATA_CHUNK = 16384  # smaller chunks are heartbeats and other short messages


def rates(way: Direction, size: int) -> list[float]:
    """Returns the bits per second of each whole transfer of `size` bytes, from its first chunk."""
    found, began, carried = [], None, 0
    for time, chunk in list(way.chunks):
        if began is None and chunk < LEAST_DATA_CHUNK:
            continue
        began, carried = began or time, carried + chunk
        if carried >= size:
            found.append(8 * carried / (time - began))
            began, carried = None, 0
    return found


def long_link(address: str) -> Relay:
    return Relay(address, ROUND_TRIP / 2, LINK)


def through(relay: Relay) -> str:
    return f"--set=cluster.servers=['{relay.address}']"


def copy(size: int) -> float:
    def send() -> None:
        with listener.accept()[0] as sender:
            sender.sendall(bytes(size))

    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        long_link(f"127.0.0.1:{listener.getsockname()[1]}") as relay,
        socket.create_connection(("127.0.0.1", int(relay.address.split(":")[1])), 60) as receiver,
    ):
        threading.Thread(target=send, daemon=True).start()
        while receiver.recv(1 << 20):
            pass
        return rates(relay.down, size)[0]


def pushes(size: int, bin: Path, count: int) -> list[float]:
    settings = {"compression": {"type": "none"}, "training.batch_size": 8, "training.steps": 1000}
    with tempfile.TemporaryDirectory() as name, Cluster(JOB, Path(name), 1, 1, settings) as job:
        job.start("shard 0", bin=bin)
        with long_link(job.addresses[0]) as relay:
            job.start("worker 0", through(relay), bin=bin)
            wait_for(lambda: len(rates(relay.up, size)) >= count, 600)
            return rates(relay.up, size)[:count]


def download(size: int, bin: Path) -> float:
    """The first worker is frozen during the download, so that it takes no core from the relay."""
    settings = {"training.batch_size": 8, "training.steps": 10**6, "cluster.worker_timeout": "300s"}
    with tempfile.TemporaryDirectory() as name, Cluster(JOB, Path(name), 1, 1, settings) as job:
        job.start("shard 0", bin=bin)
        job.start("worker 0", bin=bin)
        job.await_training(1, steps=300)  # more updates than the shard's log holds
        job.signal("worker 0", signal.SIGSTOP)
        with long_link(job.addresses[0]) as relay:
            job.start("worker late", through(relay), bin=bin)
            wait_for(lambda: rates(relay.down, size), 600)
            return rates(relay.down, size)[0]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--no-release", action="store_true", help="leave out the last release")
    given = parser.parse_args()
    size = report("check", JOB, {})["dense_bytes_per_step"]
    transfers: dict[str, Callable[[], float]] = {
        "A plain TCP copy": lambda: copy(size),
        "The first dense push": lambda: pushes(size, BIN, 1)[0],
        "Later dense pushes": lambda: median(pushes(size, BIN, 4)[1:]),
        "A late worker's download": lambda: download(size, BIN),
    }
    if not given.no_release:
        transfers["Weir 0.1: a dense push"] = lambda: pushes(size, released_bin(), 1)[0]
        transfers["Weir 0.1: the download"] = lambda: download(size, released_bin())
    turns = [[transfer() for transfer in transfers.values()] for _ in range(given.turns)]
    rows = [
        [
            name,
            median_and_range([turn[i] / 1e6 for turn in turns], ",.0f"),
            median_and_range([turn[i] / turn[0] for turn in turns], ".2f"),
        ]
        for i, name in enumerate(transfers)
    ]
    show_table("long-links", ["Transfer", "Mbit/s", "Over the copy"], rows, given.write)


if __name__ == "__main__":
    main()
