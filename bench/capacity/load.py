"""Measures one shard's CPU time, traffic and memory under many generated workers."""

import json
import os
import subprocess
import tempfile
import time
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.cluster import Cluster, scrape
from tests.harness.paths import BIN, ROOT, released_bin
from tests.harness.processes import peak_bytes, report, wait_for

JOB = ROOT / "bench" / "wide.yaml"
WIDTHS = [512, 1808]  # these give a tenth of the job's weights, and all of them
WARM_STEPS = 20


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


@dataclass
class Load:
    """What one shard needs for each push, and its peak memory."""

    parameters: int
    pushed: float
    pulled: float
    cpu_seconds: float
    folding_seconds: float  # the time that passes while the shard adds pushes and publishes
    peak_bytes: int


def measure(
    width: int, workers: int, seconds: float, ratio: int = 1000, bin: Path = BIN, threads: int = 1
) -> Load:
    hidden = {"dense": {"units": width, "activation": "relu"}}
    batch = 32
    settings = {
        "model.layers": [*[hidden] * 5, {"dense": {"units": 10}}],
        "training.batch_size": batch,
        "training.steps": 10**8,
        "compression.ratio": ratio,
    }
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(JOB, Path(name), 1, workers, settings) as cluster,
    ):
        cluster.shard_threads = threads
        shard = cluster.start("shard 0", bin=bin)
        url, process = shard.metrics_url(), shard.popen.pid

        def read() -> dict[str, float]:
            status = json.loads(cluster.ask("status").stdout)
            return scrape(url) | {
                "cpu": cpu_seconds(process),
                "folding": status["fold_seconds"] + status["publish_seconds"],
                "folded_samples": status["samples"],
            }

        assignments = [f"{key}={json.dumps(value)}" for key, value in cluster.settings.items()]
        with subprocess.Popen([BIN / "load", JOB, *assignments]) as generator:
            try:
                wait_for(lambda: scrape(url).get("weir_steps_total", 0) > WARM_STEPS, 300)
                before = read()
                time.sleep(seconds)
                rise = {key: value - before.get(key, 0) for key, value in read().items()}
                memory = peak_bytes(process)
            finally:
                generator.kill()
    pushed, pulled, cpu = (
        batch * rise[key] / rise["weir_samples_total"]
        for key in ("weir_pushed_bytes_total", "weir_pulled_bytes_total", "cpu")
    )
    folding = batch * rise["folding"] / rise["folded_samples"]
    return Load(report("check", JOB, settings)["parameters"], pushed, pulled, cpu, folding, memory)


def show_sizes(counts: list[int], seconds: float, write: bool) -> None:
    rows = []
    for width, workers in product(WIDTHS, counts):
        load = measure(width, workers, seconds)
        cells = [load.parameters, workers, load.pushed, load.pulled, 1e6 * load.cpu_seconds]
        cells += [1 / load.cpu_seconds, load.peak_bytes / 2**20]
        rows.append([f"{cell:,.0f}" for cell in cells])
    head = ["Weights", "Workers", "Bytes pushed", "Bytes pulled", "CPU a push, µs"]
    show_table("load", [*head, "Pushes a core-second", "Peak MiB"], rows, write)


def show_comparison(turns: int, seconds: float, write: bool) -> None:
    """Compares 64 workers on the last release, on this build, and on two of its threads."""
    shards = [(released_bin(), 1), (BIN, 1), (BIN, 2)]
    rows = []
    for ratio in (100, 1000):
        runs = [
            [measure(WIDTHS[-1], 64, seconds, ratio, *shard) for shard in shards]
            for _ in range(turns)
        ]
        rows.append(
            [
                f"{ratio:,}",
                *(
                    median_and_range([1e6 * run[i].cpu_seconds for run in runs], ",.0f")
                    for i in (0, 1)
                ),
                median_and_range(
                    [new.cpu_seconds / old.cpu_seconds for old, new, _ in runs], ".2f"
                ),
                median_and_range(
                    [one.folding_seconds / two.folding_seconds for _, one, two in runs], ".2f"
                ),
            ]
        )
    head = ["Ratio", "Weir 0.1: CPU a push, µs", "This version", "Over Weir 0.1"]
    show_table("load-release", [*head, "Folding speed, two threads over one"], rows, write)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[4, 16, 64, 128])
    parser.add_argument("--seconds", type=float, default=8)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", choices=["sizes", "release"])
    given = parser.parse_args()
    if given.only != "release":
        show_sizes(given.workers, given.seconds, given.write)
    if given.only != "sizes":
        show_comparison(given.turns, given.seconds, given.write)


if __name__ == "__main__":
    main()
