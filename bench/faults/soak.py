"""Looks for leaks of memory, threads, descriptors and metric series while connections break."""

import argparse
import os
import tempfile
import time
from pathlib import Path

from tests.harness.cluster import Cluster, scrape
from tests.harness.paths import ROOT
from tests.harness.processes import Process, free_addresses
from tests.harness.tcp_relay import Relay

ROWS = 5


def usage(process: Process) -> str:
    pid = process.popen.pid
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    status = dict(line.split(":", 1) for line in lines)
    megabytes = int(status["VmRSS"].split()[0]) / 1024
    files, series = len(os.listdir(f"/proc/{pid}/fd")), len(scrape(process.metrics_url()))
    return f"{megabytes:.1f} MiB, {int(status['Threads'])}, {files}, {series}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000)
    parser.add_argument("--breaks", type=int, default=500)
    arguments = parser.parse_args()
    listens = free_addresses(2)
    with tempfile.TemporaryDirectory() as name, Relay(listens[0]) as a, Relay(listens[1]) as b:
        settings = {
            "cluster.servers": [a.address, b.address],
            "model.layers": [{"dense": {"units": 16}}, {"dense": {"units": 10}}],
            "training": {"steps": 10**8, "batch_size": 4, "threads": 1},
            "checkpoint.every": "5s",
        }
        with Cluster(ROOT / "examples" / "fashion.yaml", Path(name), 2, 2, settings) as cluster:
            for shard, listen in zip(cluster.shards, listens, strict=True):
                cluster.start(shard, f"--listen={listen}")
            watched = [*cluster.daemons.values(), *map(cluster.start, cluster.workers)][:3]
            print("Each cell: resident memory, threads, descriptors, series.\n")
            print("| Steps | Breaks | Shard 0 | Shard 1 | Worker |\n|---|---|---|---|---|")
            cluster.await_training(2)
            url = watched[2].metrics_url()
            for done in range(1, arguments.breaks + 1):
                (a, b)[done % 2].break_connections()
                goal = scrape(url)["weir_steps_total"] + arguments.steps / arguments.breaks
                while (steps := scrape(url)["weir_steps_total"]) < goal:
                    time.sleep(0.03)
                if done % (arguments.breaks // ROWS) == 0:
                    cells = " | ".join(map(usage, watched))
                    print(f"| {steps:,.0f} | {done} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
