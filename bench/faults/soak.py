"""Trains for a long time under random faults, and looks for leaks and for a damaged model."""

import json
import os
import random
import resource
import signal
import tempfile
import time
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

from bench.support.results_page import make_parser, show_table
from tests.harness.cluster import Cluster, scrape
from tests.harness.paths import ROOT
from tests.harness.processes import Process
from tests.harness.tcp_relay import Relay

ROWS = 6
ONE_WAY_SECONDS = 0.02
SETTINGS = {
    "model.layers": [{"dense": {"units": 128, "activation": "relu"}}, {"dense": {"units": 10}}],
    "training": {"steps": 10**8, "batch_size": 64, "threads": 1, "optimizer": {"lr": 0.03}},
    "compression.ratio": 100,
    "checkpoint": {"every": "5s", "mirror": "mirror"},
}
WATCHED = ["shard 0", "worker 0"]


class Faults:
    """Starts a job's daemons, with relays between each worker and the shards, and disturbs them."""

    def __init__(self, cluster: Cluster, stack: ExitStack, seed: int) -> None:
        self.counts: Counter[str] = Counter()
        self.spared = ["worker 0"]  # a process that is restarted would hide its leaks
        self._cluster = cluster
        self._random = random.Random(seed)
        self._relays = {
            name: [stack.enter_context(Relay(each, ONE_WAY_SECONDS)) for each in cluster.addresses]
            for name in cluster.workers
        }
        for name in cluster.shards + cluster.workers:
            self._start(name)

    def _start(self, name: str) -> None:
        addresses = [relay.address for relay in self._relays.get(name, [])]
        through = [f"--set=cluster.servers={json.dumps(addresses)}"] if addresses else []
        self._cluster.start(name, *through)

    def cause_one(self) -> None:
        """Causes one fault, and then undoes it. Raises an error if a daemon has ended by itself."""
        faults = [self._kill, self._freeze, self._slow_link, self._break, self._fail_writes]
        fault = self._random.choice(faults)
        fault(self._random.uniform(1, 15))
        self.counts[fault.__name__.strip("_").replace("_", " ")] += 1
        time.sleep(self._random.uniform(2, 8))
        for name, process in self._cluster.daemons.items():
            if process.popen.poll() is not None:
                raise RuntimeError(f"{name} has ended:\n{process.log[-3000:]}")

    def _choose(self, names: list[str]) -> str:
        return self._random.choice(names)

    def _kill(self, seconds: float) -> None:
        name = self._choose([each for each in self._cluster.daemons if each not in self.spared])
        self._cluster.daemons[name].__exit__()
        time.sleep(seconds / 5)
        self._start(name)

    def _freeze(self, seconds: float) -> None:
        name = self._choose(list(self._cluster.daemons))
        self._cluster.signal(name, signal.SIGSTOP)
        time.sleep(seconds)
        self._cluster.signal(name, signal.SIGCONT)

    def _slow_link(self, seconds: float) -> None:
        relays = self._relays[self._choose(self._cluster.workers)]
        ways = [way for relay in relays for way in (relay.up, relay.down)]
        for way in ways:
            way.limit(10 ** self._random.uniform(4, 6))
        time.sleep(seconds)
        for way in ways:
            way.limit(0)

    def _break(self, _seconds: float) -> None:
        self._random.choice(self._relays[self._choose(self._cluster.workers)]).break_connections()

    def _fail_writes(self, seconds: float) -> None:
        name = self._choose(["shard 0", *self._cluster.workers])
        pid = self._cluster.daemons[name].popen.pid
        before = resource.prlimit(pid, resource.RLIMIT_FSIZE, (20_000, resource.RLIM_INFINITY))
        time.sleep(seconds)
        resource.prlimit(pid, resource.RLIMIT_FSIZE, before)


def usage(process: Process) -> str:
    pid = process.popen.pid
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    megabytes = int(status["VmRSS"].split()[0]) / 1024
    files, series = len(os.listdir(f"/proc/{pid}/fd")), len(scrape(process.metrics_url()))
    return f"{megabytes:.1f} MiB, {int(status['Threads'])}, {files}, {series}"


def soak(cluster: Cluster, faults: Faults, minutes: float) -> list[list[str]]:
    cluster.await_training(len(cluster.workers))
    began = time.monotonic()
    rows = []
    for row in range(1, ROWS + 1):
        while time.monotonic() < began + 60 * minutes * row / ROWS:
            faults.cause_one()
        faults.spared = WATCHED
        steps = cluster.await_status(lambda status: status["state"] == "running", 300)["steps"]
        history = (cluster.folder / "out" / "history.jsonl").stat().st_size
        counts = [(time.monotonic() - began) / 60, steps, faults.counts.total()]
        cells = [usage(cluster.daemons[name]) for name in WATCHED]
        rows.append([*(f"{each:,.0f}" for each in counts), *cells, f"{history / 1e3:,.0f}"])
        print(*rows[-1], sep=" | ", flush=True)
    return rows


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--minutes", type=float, default=30)
    parser.add_argument("--seed", type=int, default=0)
    given = parser.parse_args()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        job = ROOT / "examples" / "fashion.yaml"
        cluster = stack.enter_context(Cluster(job, Path(name), 2, 3, SETTINGS))
        faults = Faults(cluster, stack, given.seed)
        rows = soak(cluster, faults, given.minutes)
        cluster.await_status(lambda status: status["state"] == "running", 300)
        summary = json.loads(cluster.ask("stop").stdout)
    head = ["Minutes", "Steps", "Faults", "Shard 0", "A worker", "History, kB"]
    show_table("soak", head, rows, given.write)
    counts = ", ".join(f"{count} {kind}" for kind, count in sorted(faults.counts.items()))
    result = [counts, f"{summary['test_accuracy']:.2%}", str(summary["refused_pushes"])]
    show_table("soak-result", ["Faults", "Test accuracy", "Refused pushes"], [result], given.write)


if __name__ == "__main__":
    main()
