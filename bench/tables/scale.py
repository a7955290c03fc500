"""Measures memory and step time as a table grows to 50 million rows, and one shard core's rates."""

import json
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import torch
from torch import nn

from bench.support.forked import in_workers
from bench.support.results_page import make_parser, show_table
from bench.support.weir_scripts import serve_script_job, weir
from tests.harness.cluster import Cluster, scrape
from tests.harness.paths import BIN
from tests.harness.processes import peak_bytes

WIDTH = 16
ROW_BYTES = 4 * (WIDTH + 1)  # the values, and the one sum of row-wise Adagrad
IDS_PER_STEP = 8192
IDS_PER_FILL = 100_000
TIMED_STEPS = 150
SPREAD = 0x9E3779B97F4A7C15 - 2**64  # an odd factor, which gives distinct ids all over int64


def resident_bytes(pid: int) -> int:
    found = re.search(r"VmRSS:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def cpu_seconds(pid: int) -> float:
    """The time of all the process's threads, in user code and in the kernel."""
    stats = Path(f"/proc/{pid}/task").glob("*/schedstat")
    return 1e-9 * sum(int(each.read_text().split()[0]) for each in stats)


def measure(cluster: Cluster, sizes: list[int]) -> list[dict[str, float]]:
    """Runs as the job's only worker, and leaves without writing the table."""
    table = weir.torch.Embedding(WIDTH, optimizer="rowwise_adagrad")
    model = nn.Sequential(table, nn.Linear(WIDTH, 1))
    inner = torch.optim.SGD(model.parameters(), 0.01)
    optimizer = weir.torch.DistributedOptimizer(inner, model, cluster.folder / "job.yaml")
    shards = [cluster.daemons[name] for name in cluster.shards]

    def total(of: Callable[[int], float]) -> float:
        return sum(of(shard.popen.pid) for shard in shards)

    def step(numbers: torch.Tensor) -> None:
        optimizer.zero_grad()
        model(numbers * SPREAD).sub(1).square().mean().backward()
        optimizer.step()

    def timed(work: Callable[[torch.Tensor], object], size: int) -> tuple[float, float]:
        """Returns the median time of `work`, and the shards' CPU time for each of its ids."""
        seconds, before = [], total(cpu_seconds)
        for numbers in torch.randint(size, (TIMED_STEPS, IDS_PER_STEP)):
            start = time.monotonic()
            work(numbers)
            seconds.append(time.monotonic() - start)
        return median(seconds), (total(cpu_seconds) - before) / TIMED_STEPS / IDS_PER_STEP

    step(torch.arange(1))
    empty, results = total(resident_bytes), []
    for begin, size in zip([0, *sizes], sizes, strict=False):
        for first in range(begin, size, IDS_PER_FILL):
            step(torch.arange(first, first + IDS_PER_FILL))
        seconds, trained = timed(step, size)
        with torch.no_grad():
            looked_up = timed(lambda numbers: table(numbers * SPREAD), size)[1]
        rows = sum(scrape(shard.metrics_url())['weir_table_rows{name="0"}'] for shard in shards)
        extra = (total(resident_bytes) - empty) / len(shards) / size - ROW_BYTES
        results.append(
            {
                "rows": rows,
                "step": seconds,
                "worker": peak_bytes(os.getpid()),
                "extra": extra,
                "look-ups": 1 / looked_up,
                "updates": 1 / (trained - looked_up),
            }
        )
    return results


def run(shards: int, sizes: list[int]) -> list[dict[str, float]]:
    settings = {"checkpoint.every": "24h", "tables.memory": "10GB"}
    with (
        tempfile.TemporaryDirectory() as name,
        serve_script_job(Path(name), shards, 1, settings) as cluster,
    ):
        return in_workers(1, lambda _: measure(cluster, sizes))[0]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--millions", type=int, nargs="+", default=[5, 50])
    given = parser.parse_args()
    torch.set_num_threads(1)
    sizes = [each * 10**6 for each in given.millions]
    with_copies = run(2, sizes)
    rows = [
        [
            f"{each['rows']:,.0f}",
            f"{1e3 * each['step']:.2f} ({each['step'] / with_copies[0]['step']:.2f})",
            f"{each['worker'] / 1e6:.0f}",
            f"{each['extra']:.1f}",
        ]
        for each in with_copies
    ]
    head = ["Rows", "Step, ms", "Worker's peak, MB", "Shards' further bytes a row and copy"]
    show_table("tables-scale", head, rows, given.write)

    (shard,) = run(1, sizes[:1])
    done = subprocess.run([BIN / "row_rates", str(sizes[0])], capture_output=True, check=True)
    rates = {"A shard's process": shard, **json.loads(done.stdout)}
    rows = [
        [name, *(f"{each[kind] / 1e6:.1f}" for kind in ("look-ups", "updates"))]
        for name, each in rates.items()
    ]
    head = ["On one core", "Million look-ups a second", "Million updates a second"]
    show_table("tables-rates", head, rows, given.write)


if __name__ == "__main__":
    main()
