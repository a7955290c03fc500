"""Measures relays, `staleness: auto` and mixed speeds on examples/fashion.yaml.

`--only traffic` needs root. The other parts are simulations: their workers are real, but sleep
until each step has taken a fixed time, so that more of them fit on this machine.
"""

import json
import signal
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import mean
from subprocess import DEVNULL, Popen
from typing import Any

from bench.support.results_page import median_and_range, run_tables
from tests.harness.cluster import Cluster, scrape
from tests.harness.namespaces import hosts
from tests.harness.paths import BIN, ROOT
from tests.harness.tcp_relay import Relay as LongLink

JOB = ROOT / "examples" / "fashion.yaml"
STEP_SECONDS = 0.01
CODING_SECONDS = 0.0025  # about what a step takes besides, which is not paced
AUTO = {"consistency": {"staleness": "auto"}}
Settings = Mapping[str, object]


@contextmanager
def cluster_of(workers: int, settings: Settings) -> Iterator[Cluster]:
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(JOB, Path(name), 2, workers, settings) as cluster,
    ):
        yield cluster


@contextmanager
def paced_worker(cluster: Cluster, seconds: float, settings: Settings) -> Iterator[None]:
    keys = [f"{key}={json.dumps(value)}" for key, value in {**cluster.settings, **settings}.items()]
    with Popen([BIN / "paced_worker", JOB, str(seconds), *keys], stderr=DEVNULL) as worker:
        try:
            yield
        finally:
            worker.kill()


def accuracies(summaries: Sequence[Any]) -> str:
    values = [100 * summary["test_accuracy"] for summary in summaries]
    return f"{mean(values):.2f} ({min(values):.2f}-{max(values):.2f})"


def two_regions(seed: int, relayed: bool) -> tuple[Any, list[float]]:
    """Returns the summary, and the bytes that a region sends and receives for each step."""
    settings = {"seed": seed, "security.mode": "none", "training.batch_size": 32}
    with hosts(3) as (centre, *regions), cluster_of(8, settings) as cluster:
        cluster.settings["cluster.servers"] = [f"{centre.address}:{7070 + k}" for k in (0, 1)]
        for shard in cluster.shards:
            cluster.start(shard, prefix=centre.prefix)
        for index, region in enumerate(regions):
            flags = ["--relay", cluster.relay(str(index))] if relayed else []
            if relayed:
                cluster.start(f"relay {index}", prefix=region.prefix)
            for worker in cluster.workers[index::2]:
                cluster.start(worker, *flags, prefix=region.prefix)
        summary = cluster.finish()
        return summary, [count / summary["steps"] for count in regions[0].traffic()]


def traffic_rows(turns: int) -> Iterator[list[str]]:
    direct, relayed = ([two_regions(seed, way) for seed in range(turns)] for way in (False, True))
    one_worker = [mean(run[1][way] for run in direct) / 4 for way in (0, 1)]
    for name, runs in (("Without relays", direct), ("With relays", relayed)):
        carried = [mean(run[1][way] for run in runs) for way in (0, 1)]
        yield [
            name,
            *(
                f"{own:,.0f} ({own / one:.2f})"
                for own, one in zip(carried, one_worker, strict=True)
            ),
            accuracies([summary for summary, _ in runs]),
        ]


def far_region(consistency: Settings, relayed: bool, seconds: float) -> tuple[float, int]:
    """Returns the busy part of two far workers' time after five seconds, and the staleness."""
    with cluster_of(2, {**consistency, "training.epochs": 1000}) as cluster, ExitStack() as stack:
        for shard in cluster.shards:
            cluster.start(shard).metrics_url()
        links = [stack.enter_context(LongLink(each, 0.075, 20e6)) for each in cluster.addresses]
        links[1].up, links[1].down = links[0].up, links[0].down
        far: dict[str, object] = {"cluster.servers": [link.address for link in links]}
        if relayed:
            cluster.start("relay far", f"--set=cluster.servers={far['cluster.servers']}")
            far = {"cluster.relay": cluster.relay("far")}
        for _ in cluster.workers:
            stack.enter_context(paced_worker(cluster, STEP_SECONDS, far))
        cluster.await_training(2)
        time.sleep(5)
        before = cluster.await_status(bool)
        time.sleep(seconds)
        after = cluster.await_status(bool)

    waited = [mean(each["wait_seconds"] for each in one["workers"]) for one in (before, after)]
    elapsed = after["train_seconds"] - before["train_seconds"]
    return 1 - (waited[1] - waited[0]) / elapsed, after.get("window", 4)


def round_trip_rows(turns: int) -> Iterator[list[str]]:
    cases: list[tuple[str, Settings, bool]] = [
        ("`ssp` with staleness 3", {"consistency": {"mode": "ssp"}}, False),
        ("`staleness: auto`", AUTO, False),
        ("`staleness: auto`, through a relay", AUTO, True),
        ("`async`", {"consistency": {"mode": "async"}}, False),
    ]
    for name, settings, relayed in cases:
        busy, windows = zip(*(far_region(settings, relayed, 10) for _ in range(turns)), strict=True)
        yield [
            name,
            median_and_range([100 * b for b in busy], ".0f"),
            median_and_range(windows, ".0f"),
        ]


def paced_job(speeds: Sequence[float], settings: Settings) -> Any:
    with cluster_of(len(speeds), settings) as cluster, ExitStack() as stack:
        for shard in cluster.shards:
            cluster.start(shard)
        for speed in speeds:
            stack.enter_context(
                paced_worker(cluster, (STEP_SECONDS + CODING_SECONDS) / speed - CODING_SECONDS, {})
            )
        return cluster.finish()


def part_of_own_speeds(summary: Any) -> float:
    """Returns the job's speed over the sum of its workers' speeds while they do not wait."""
    seconds = summary["train_seconds"]
    own = sum(each["samples"] / (seconds - each["wait_seconds"]) for each in summary["workers"])
    return float(summary["samples"] / seconds / own)


def mixed_speed_rows(turns: int) -> Iterator[list[str]]:
    mixed = (1, 1, 0.5, 0.2)
    cases: list[tuple[str, Sequence[float], Settings]] = [
        ("Equal speeds, `sync`", (1,) * 4, {}),
        ("Mixed speeds, `staleness: auto`", mixed, AUTO),
    ]
    for name, speeds, settings in cases:
        runs = [paced_job(speeds, {**settings, "seed": seed}) for seed in range(turns)]
        yield [
            name,
            median_and_range([100 * part_of_own_speeds(run) for run in runs], ".0f"),
            median_and_range([run["samples_per_second"] for run in runs], ",.0f"),
            str(max(run["max_staleness"] for run in runs)),
            accuracies(runs),
        ]


def faulty_region(cut_off: bool) -> list[str]:
    """Kills one region's relay every 20 s or freezes it for a minute, and watches the other."""
    with cluster_of(4, {**AUTO, "training.epochs": 26}) as cluster, ExitStack() as stack:
        for name in [*cluster.shards, "relay near", "relay far"]:
            cluster.start(name)
        for name in 2 * ["near", "far"]:
            stack.enter_context(
                paced_worker(cluster, STEP_SECONDS, {"cluster.relay": cluster.relay(name)})
            )
        cluster.await_training(4, steps=100)
        url = cluster.daemons["relay near"].metrics_url()

        def samples_after(seconds: float) -> float:
            time.sleep(seconds)
            return scrape(url)["weir_samples_total"]

        early, before = samples_after(0), samples_after(5)
        if cut_off:
            cluster.signal("relay far", signal.SIGSTOP)
        for _ in range(3):
            if not cut_off:
                cluster.kill_and_restart("relay far")
            after = samples_after(20)
        cluster.signal("relay far", signal.SIGCONT)
        summary = cluster.finish()
    return [
        f"{100 * (after - before) / 60 / ((before - early) / 5):.0f}",
        f"{summary['samples']:,} of {summary['total_samples']:,}",
        str(len(summary["workers"])),
        f"{100 * summary['test_accuracy']:.2f}",
    ]


def fault_rows(_: int) -> Iterator[list[str]]:
    yield ["Its relay is killed every 20 s", *faulty_region(cut_off=False)]
    yield ["It is silent for a minute", *faulty_region(cut_off=True)]


def main() -> None:
    accuracy = "Test accuracy, %"
    parts = {
        "traffic": (["", "Bytes up a step", "Bytes down a step", accuracy], traffic_rows),
        "round-trip": (["Consistency", "Busy, %", "Window"], round_trip_rows),
        "mixed-speeds": (
            ["Workers", "Speed, % of their sum", "Samples/s", "Greatest staleness", accuracy],
            mixed_speed_rows,
        ),
        "faults": (
            [
                "One region's fault",
                "The other's speed, %",
                "Samples",
                "Workers at the end",
                accuracy,
            ],
            fault_rows,
        ),
    }
    run_tables(__doc__, parts, prefix="regions-")


if __name__ == "__main__":
    main()
