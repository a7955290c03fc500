"""Compares a shard's CPU time for 1,024 replayed workers behind 16 relays with that for 16."""

import json
import subprocess
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from bench.capacity.load import JOB, cpu_seconds
from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.cluster import Cluster, scrape
from tests.harness.paths import BIN
from tests.harness.processes import wait_for

RELAYS = 16
WARM_ROUNDS = 3


class Round(NamedTuple):
    """The seconds that pass in a round, and the CPU seconds of the shard and of one relay."""

    seconds: float
    shard: float
    relay: float


def measure(workers: int, relays: int, ratio: int, rounds: int, pace: float = 0) -> Round:
    settings = {
        "training.batch_size": 1,
        "training.steps": 10**8,
        "compression.ratio": ratio,
        "cluster.worker_timeout": "60s",  # all these processes share this machine's cores
    }
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(JOB, Path(name), 1, workers, settings) as cluster,
    ):
        daemons = [cluster.start("shard 0"), *(cluster.start(f"relay {k}") for k in range(relays))]
        url = daemons[0].metrics_url()
        words = [f"--pace={pace}", *(f"--relay={each}" for each in cluster.relays.values())]
        words += [f"{key}={json.dumps(value)}" for key, value in cluster.settings.items()]

        def read_after(steps: float) -> list[float]:
            while (done := scrape(url).get("weir_steps_total", 0)) < steps:
                if generator.poll() is not None:
                    raise RuntimeError("the replayed workers have ended")
                time.sleep(0.25)
            return [done, time.monotonic(), *(cpu_seconds(daemon.popen.pid) for daemon in daemons)]

        with subprocess.Popen([BIN / "load", JOB, *words]) as generator:
            try:
                wait_for(lambda: scrape(url).get("weir_steps_total", 0) > 0, 600)
                before = read_after(WARM_ROUNDS)
                after = read_after(before[0] + rounds)
            finally:
                generator.kill()
    done, seconds, shard, *each_relay = (new - old for old, new in zip(before, after, strict=True))
    return Round(seconds / done, shard / done, sum(each_relay) / max(relays, 1) / done)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--ratio", type=int, default=1000)
    parser.add_argument("--rounds", type=int, default=15)
    given = parser.parse_args()
    turns = []
    for _ in range(given.turns):
        relayed = measure(1024, RELAYS, given.ratio, given.rounds)
        alone = (
            measure(RELAYS, 0, given.ratio, given.rounds, pace) for pace in (0, relayed.seconds)
        )
        turns.append([relayed, *alone])
    names = ["1,024 behind 16 relays", "16 direct", "16 direct, with rounds as long"]
    rows = [
        [
            name,
            median_and_range([turn[i].seconds for turn in turns], ".2f"),
            median_and_range([1e3 * turn[i].shard for turn in turns], ".0f"),
            median_and_range([turn[0].shard / turn[i].shard for turn in turns], ".1f") if i else "",
            "" if i else median_and_range([1e3 * turn[0].relay for turn in turns], ".0f"),
        ]
        for i, name in enumerate(names)
    ]
    head = ["Workers", "Round, s", "Shard's CPU, ms", "First row over this", "A relay's CPU, ms"]
    show_table("regions-many", head, rows, given.write)


if __name__ == "__main__":
    main()
