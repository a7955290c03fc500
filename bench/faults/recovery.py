"""Measures the pause after each kind of fault, and the speed with a kill every ten seconds."""

import argparse
import random
import signal
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from tests.harness.cluster import Cluster, scrape
from tests.harness.paths import ROOT

KILL_SECONDS = 10


def longest_pause(url: str, steps: int) -> float:
    """Watches a worker's metrics for `steps` steps, and returns the longest gap between two."""
    seen = first = scrape(url)["weir_steps_total"]
    longest, last = 0.0, time.monotonic()
    while seen < first + steps:
        time.sleep(0.01)
        if (count := scrape(url)["weir_steps_total"]) > seen:
            longest, last = max(longest, time.monotonic() - last), time.monotonic()
            seen = count
    return longest


def pauses(cluster: Cluster) -> None:
    """Kills each daemon once and freezes one worker, in a job of the usual length."""
    print("| Fault | The others pause |\n|---|---|")
    cluster.start_all()
    for victim in [*cluster.workers, *cluster.shards, None]:
        cluster.await_training(len(cluster.workers))
        hit = victim or cluster.workers[0]
        observer = next(name for name in cluster.workers if name != hit)
        url = cluster.daemons[observer].metrics_url()
        if victim:
            cluster.kill_and_restart(victim)
        else:
            cluster.signal(hit, signal.SIGSTOP)
        print(f"| {hit} {'killed' if victim else 'frozen'} | {longest_pause(url, 20):.2f} s |")
    cluster.signal(cluster.workers[0], signal.SIGCONT)
    print(f"test accuracy {100 * cluster.finish()['test_accuracy']:.2f}%")


def speed(cluster: Cluster, seconds: int) -> None:
    """Compares the speed with kills and without them.

    The two kinds of interval alternate in one job, so that a change in the machine's speed affects
    both.
    """
    cluster.start_all()
    cluster.await_training(len(cluster.workers), steps=200)
    names = cluster.shards + cluster.workers
    kills = seconds // KILL_SECONDS
    victims = [name for _ in range(kills) for name in random.sample(names, len(names))][:kills]
    totals = {False: [0.0, 0.0], True: [0.0, 0.0]}
    for victim in [each for name in victims for each in (None, name)]:
        start, before = time.monotonic(), cluster.await_status(lambda _: True)["samples"]
        if victim:
            cluster.kill_and_restart(victim)
        time.sleep(KILL_SECONDS - (time.monotonic() - start))
        after = cluster.await_status(lambda status: status["state"] == "running")["samples"]
        totals[victim is not None][0] += after - before
        totals[victim is not None][1] += time.monotonic() - start
    normal, disturbed = (samples / spent for samples, spent in totals.values())
    shards = sum(name in cluster.shards for name in victims)
    print(f"{shards} shards and {len(victims) - shards} workers killed: ", end="")
    print(f"{disturbed:,.0f} samples/s, {disturbed / normal:.1%} of the undisturbed {normal:,.0f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, default=ROOT / "examples" / "fashion.yaml")
    parser.add_argument("--mode", default="sync")
    parser.add_argument("--seconds", type=int, default=120, help="with kills, and again without")
    arguments = parser.parse_args()
    settings: Mapping[str, object] = {"consistency.mode": arguments.mode}
    with tempfile.TemporaryDirectory() as name:
        with Cluster(arguments.job, Path(name), 2, 4, settings) as cluster:
            pauses(cluster)
    if arguments.seconds < KILL_SECONDS:
        return
    with tempfile.TemporaryDirectory() as name:
        endless = {**settings, "training.epochs": 10**4}
        with Cluster(arguments.job, Path(name), 2, 4, endless) as cluster:
            speed(cluster, arguments.seconds)


if __name__ == "__main__":
    main()
