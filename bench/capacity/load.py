"""Measures one shard's CPU time, traffic and memory under many generated workers."""

import json
import os
import re
import subprocess
import tempfile
import time
from pathlib import Path

from bench.support.results_page import make_parser, show_table
from tests.harness.cluster import Cluster, scrape
from tests.harness.paths import BIN, ROOT
from tests.harness.processes import report, wait_for

JOB = ROOT / "bench" / "wide.yaml"
WIDTHS = [512, 1808]  # these give a tenth of the job's weights, and all of them
WARM_STEPS = 20


def cpu_seconds(process: int) -> float:
    fields = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def peak_bytes(process: int) -> int:
    (kilobytes,) = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())
    return 1024 * int(kilobytes)


def measure(width: int, workers: int, seconds: float) -> list[str]:
    hidden = {"dense": {"units": width, "activation": "relu"}}
    batch = 32
    settings = {
        "model.layers": [*[hidden] * 5, {"dense": {"units": 10}}],
        "training.batch_size": batch,
        "training.steps": 10**8,
    }
    with (
        tempfile.TemporaryDirectory() as name,
        Cluster(JOB, Path(name), 1, workers, settings) as cluster,
    ):
        shard = cluster.start("shard 0")
        url, process = shard.metrics_url(), shard.popen.pid
        assignments = [f"{key}={json.dumps(value)}" for key, value in cluster.settings.items()]
        with subprocess.Popen([BIN / "load", JOB, *assignments]) as generator:
            try:
                wait_for(lambda: scrape(url).get("weir_steps_total", 0) > WARM_STEPS, 300)
                before = scrape(url) | {"cpu": cpu_seconds(process)}
                time.sleep(seconds)
                after = scrape(url) | {"cpu": cpu_seconds(process)}
                memory = peak_bytes(process)
            finally:
                generator.kill()
    pushes = (after["weir_samples_total"] - before["weir_samples_total"]) / batch
    pushed, pulled, cpu = (
        (after[key] - before[key]) / pushes
        for key in ("weir_pushed_bytes_total", "weir_pulled_bytes_total", "cpu")
    )
    sizes = [report("check", JOB, settings)["parameters"], workers, pushed, pulled]
    costs = [f"{1e6 * cpu:,.0f}", f"{1 / cpu:,.0f}", f"{memory / 2**20:.0f}"]
    return [*(f"{size:,.0f}" for size in sizes), *costs]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--workers", type=int, nargs="+", default=[4, 16, 64, 128])
    parser.add_argument("--seconds", type=float, default=8)
    given = parser.parse_args()
    head = ["Weights", "Workers", "Bytes pushed", "Bytes pulled", "CPU a push, µs"]
    head += ["Pushes a core-second", "Peak MiB"]
    rows = [measure(width, count, given.seconds) for width in WIDTHS for count in given.workers]
    show_table("load", head, rows, given.write)


if __name__ == "__main__":
    main()
