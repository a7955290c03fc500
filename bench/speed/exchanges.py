"""Compares servers, all-reduce and all-gather with DDP, after Awan et al. (2018). Needs root."""

import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from bench.speed.against_ddp import ResultsByScheme, kilobytes_per_step, speed_ratio, speeds
from bench.support.results_page import make_parser, show_table
from bench.support.torch_runs import TorchRun
from bench.support.torch_task import Task
from tests.harness import mpi
from tests.harness.host_runs import Result, Settings, run_ranks, run_weir
from tests.harness.namespaces import Host, describe_link, hosts, shape
from tests.harness.paths import BIN, ROOT
from tests.harness.processes import report

SIZES = {"4 B": 4, "1 kB": 2**10, "16 kB": 2**14, "256 kB": 2**18, "4 MB": 2**22, "64 MB": 2**26}
LINKS = [0, 1e9, 100e6]
DENSE = {"compression": {"type": "none"}}
# Each scheme has its settings, and the number of dense messages that one step sends over a link in
# sequence. That number is used to shorten the runs on slow links.
SCHEMES: dict[str, tuple[Settings, float]] = {
    "`server`": ({}, 0),
    "`allgather`": ({"cluster.exchange": "allgather"}, 0),
    "`server`, none": (DENSE, 2),
    "`allreduce`, bf16": ({"cluster.exchange": "allreduce", "compression": {"type": "bf16"}}, 0.5),
    "`allreduce`": ({"cluster.exchange": "allreduce", **DENSE}, 1),
    "DDP": ({}, 1),
}
MIN_STEPS = 2


@dataclass(frozen=True)
class Case:
    job: str
    weights: str
    batch: int
    workers: int
    steps: int


CASES = [
    Case("examples/fashion.yaml", "0.67 M", 64, 2, 200),
    Case("examples/fashion.yaml", "0.67 M", 512, 2, 60),
    Case("examples/fashion.yaml", "0.67 M", 64, 4, 100),
    Case("bench/wide.yaml", "14.5 M", 32, 2, 15),
    Case("bench/wide.yaml", "14.5 M", 256, 2, 10),
]


def latencies(launcher: Sequence[str], sizes: Sequence[int]) -> dict[tuple[str, int], float]:
    words = [*launcher, str(BIN / "reduce_latency"), *map(str, sizes)]
    lines = subprocess.check_output(words, text=True, timeout=600).splitlines()
    return {(name, int(size)): float(seconds) for name, size, seconds in map(str.split, lines)}


def latency_rows() -> Iterator[list[str]]:
    def rows(label: str, launcher: Sequence[str]) -> Iterator[list[str]]:
        found = latencies(launcher, list(SIZES.values()))
        for name in ("library", "halving", "ring"):
            times = [1e6 * found[name, size] for size in SIZES.values()]
            yield [label, f"`{name}`", *(f"{t:,.{1 if t < 10 else 0}f}" for t in times)]

    yield from rows("Shared memory, 2 ranks", mpi.on_loopback(2))
    for ranks, link in ((2, 0), (2, 1e9), (4, 1e9)):
        with hosts(ranks, single_segments=False) as made, tempfile.TemporaryDirectory() as name:
            shape(made, link)
            yield from rows(f"{describe_link(link)}, {ranks} ranks", mpi.on_hosts(made, Path(name)))


def compare(
    case: Case, made: Sequence[Host], turns: int, slow_seconds: float
) -> dict[float, ResultsByScheme]:
    job = ROOT / case.job
    common: Settings = {"training.batch_size": case.batch, "data.test": None}
    task = Task(job, common)
    dense_bits = 8 * report("check", job, common)["dense_bytes_per_step"]

    def run(name: str, link: float) -> Result:
        own, messages = SCHEMES[name]
        steps = case.steps
        if link and messages:
            steps = min(max(round(slow_seconds * link / messages / dense_bits), MIN_STEPS), steps)
        shape(made, 0 if name == "DDP" else link)
        if name == "DDP":
            return TorchRun(task, "ddp", made, 0, steps, partial(shape, made, link)).run()
        settings = {**common, **own, "training.steps": steps}
        if "cluster.exchange" in own:
            return run_ranks(job, settings, made)
        return run_weir(job, settings, made[:1], made)

    results: dict[float, ResultsByScheme] = {link: defaultdict(list) for link in LINKS}
    for link in LINKS * turns:
        for name in SCHEMES:
            results[link][name].append(result := run(name, link))
            print(f"{case}, {link:g}: {name} {result.samples_per_second:,.0f}", file=sys.stderr)
    return results


def show_speeds(turns: int, slow_seconds: float, write: bool) -> None:
    speed, sent = [], []
    for case in CASES:
        with hosts(case.workers, single_segments=False) as made:
            results = compare(case, made, turns, slow_seconds)
        size = [case.weights, str(case.batch), str(case.workers)]
        for link, each in results.items():
            cells = [f"{median(speeds(each, name)):,.0f}" for name in SCHEMES]
            speed.append(
                [*size, describe_link(link), *cells, speed_ratio(each, "`allreduce`", ["DDP"])]
            )
        sent.append([*size, *(kilobytes_per_step(results[0], name) for name in SCHEMES)])
    head = ["Weights", "Batch", "Workers"]
    show_table("exchanges", [*head, "Link", *SCHEMES, "`allreduce` over DDP"], speed, write)
    show_table("exchange-bytes", [*head, *SCHEMES], sent, write)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--slow-seconds", type=float, default=2, help="the length of a slow run")
    parser.add_argument("--only", choices=["latency", "speed"])
    given = parser.parse_args()
    if given.only != "speed":
        show_table("latency", ["Microseconds", "Algorithm", *SIZES], latency_rows(), given.write)
    if given.only != "latency":
        show_speeds(given.turns, given.slow_seconds, given.write)


if __name__ == "__main__":
    main()
