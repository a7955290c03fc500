"""Measures `ratio: auto`, a long round trip, and how dense messages fill a link. Needs root."""

import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from pathlib import Path
from statistics import median

from bench.support.results_page import median_and_range, run_tables
from tests.harness.cluster import Cluster
from tests.harness.host_runs import run_alone, run_weir
from tests.harness.namespaces import Host, describe_link, hosts, shape
from tests.harness.paths import ROOT
from tests.harness.tcp_relay import Relay

JOB = ROOT / "bench" / "wide.yaml"
AUTO_LINKS = [10e6, 100e6, 1e9]
AUTO_STEPS = 200
ROUND_TRIP = 0.05
DENSE_LINK = 1e9
SAMPLE_SECONDS = 0.02


def auto_rows(turns: int) -> Iterator[list[str]]:
    length = {"training.steps": AUTO_STEPS}
    kept: dict[float, list[float]] = {link: [] for link in AUTO_LINKS}
    chosen: dict[float, list[float]] = {link: [] for link in AUTO_LINKS}
    with hosts(2, single_segments=False) as made:
        before = run_alone(JOB, length, 2).samples_per_second
        for link in AUTO_LINKS * turns:
            shape(made, link)
            result = run_weir(JOB, {**length, "compression.ratio": "auto"}, made[:1], made)
            after = run_alone(JOB, length, 2).samples_per_second
            kept[link].append(2 * result.samples_per_second / (before + after))
            chosen[link].append(median(line["auto_ratio"] for line in result.history))
            before = after
    for link in AUTO_LINKS:
        yield [
            describe_link(link),
            median_and_range(kept[link], ".2f"),
            median_and_range(chosen[link], ",.0f"),
        ]


def slow_link_rows(turns: int) -> Iterator[list[str]]:
    """Compares `ratio: auto` on the slowest link with two ways of taking the link out of a step."""
    length = {"training.steps": AUTO_STEPS // 2}
    auto = {"compression.ratio": "auto"}
    cases: dict[str, dict[str, object]] = {
        "`ratio: auto`": {**auto},
        "`ratio: 10000`, the highest that `auto` may choose": {"compression.ratio": 10000},
        "`ratio: auto` in `ssp` with staleness 1": {
            **auto,
            "consistency": {"mode": "ssp", "staleness": 1},
        },
    }
    kept: dict[str, list[float]] = {name: [] for name in cases}
    with hosts(2, single_segments=False) as made:
        shape(made, AUTO_LINKS[0])
        before = run_alone(JOB, length, 2).samples_per_second
        for _ in range(turns):
            runs = {
                name: run_weir(JOB, length | case, made[:1], made) for name, case in cases.items()
            }
            after = run_alone(JOB, length, 2).samples_per_second
            for name, result in runs.items():
                kept[name].append(2 * result.samples_per_second / (before + after))
            before = after
    for name, values in kept.items():
        yield [name, median_and_range(values, ".2f")]


def speed_through_relay(mode: str, round_trip: float) -> float:
    settings = {"consistency.mode": mode}
    with tempfile.TemporaryDirectory() as name, Cluster(JOB, Path(name), 1, 2, settings) as job:
        job.start("shard 0")
        with Relay(job.addresses[0], delay=round_trip / 2) as relay:
            for worker in job.workers:
                job.start(worker, f"--set=cluster.servers=['{relay.address}']")
            return float(job.finish()["samples_per_second"])


def round_trip_rows(turns: int) -> Iterator[list[str]]:
    for mode in ("ssp", "sync"):
        pairs = [
            [speed_through_relay(mode, trip) for trip in (0, ROUND_TRIP)] for _ in range(turns)
        ]
        near, far = (f"{median(column):,.0f}" for column in zip(*pairs, strict=True))
        yield [f"`{mode}`", near, far, median_and_range([far / near for near, far in pairs], ".2f")]


@contextmanager
def sampling(host: Host) -> Iterator[list[tuple[float, int, int]]]:
    """Yields a list that fills with samples of the time and the bytes sent and received."""
    samples: list[tuple[float, int, int]] = []
    done = threading.Event()

    def sample() -> None:
        host.enter()
        while not done.wait(SAMPLE_SECONDS):
            samples.append((time.monotonic(), *host.traffic()))

    (thread := threading.Thread(target=sample)).start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()


def utilization(samples: list[tuple[float, int, int]], column: int) -> float:
    """Returns the fraction of the link's rate that is used while a message is being sent.

    An interval counts if the intervals before and after it both use over a tenth of the rate. That
    is more than the acknowledgements for the other direction need.
    """
    spans = [(b[0] - a[0], 8 * (b[column] - a[column])) for a, b in pairwise(samples)]
    busy = [bits > 0.1 * DENSE_LINK * seconds for seconds, bits in spans]
    inside = [
        span for i, span in enumerate(spans) if any(busy[i - 1 : i]) and any(busy[i + 1 : i + 2])
    ]
    return sum(bits for _, bits in inside) / sum(seconds for seconds, _ in inside) / DENSE_LINK


def dense_rows(turns: int) -> Iterator[list[str]]:
    full: dict[int, list[float]] = {1: [], 2: []}
    with hosts(2, single_segments=False) as made:
        shape(made, DENSE_LINK)
        for _ in range(turns):
            with sampling(made[1]) as samples:
                settings = {"compression": {"type": "none"}, "training.steps": 5}
                run_weir(JOB, settings, made[:1], made)
            for column, values in full.items():
                values.append(utilization(samples, column))
    yield ["Pushes", median_and_range(full[1], ".2f")]
    yield ["Updates", median_and_range(full[2], ".2f")]


def main() -> None:
    parts = {
        "auto": (["Link", "Speed over the limit", "Ratio chosen"], auto_rows),
        "slow-link": (["At 10 Mbit/s", "Speed over the limit"], slow_link_rows),
        "round-trip": (["Mode", "Samples/s", "With 50 ms", "Ratio"], round_trip_rows),
        "dense": (["Direction", "Part of the link in use"], dense_rows),
    }
    run_tables(__doc__, parts)


if __name__ == "__main__":
    main()
