"""Measures test accuracy against traffic on the interfaces, for Weir and PowerSGD. Needs root."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import mean

from bench.support.results_page import make_parser, plot, show_table
from bench.support.torch_runs import TorchRun
from bench.support.torch_task import Task
from tests.harness.host_runs import Result, run_weir
from tests.harness.namespaces import hosts
from tests.harness.paths import ROOT
from tests.harness.processes import report

JOBS = [ROOT / "examples" / "fashion.yaml", ROOT / "examples" / "speech" / "job.yaml"]
RATIOS = [10, 100, 1000, 1200, 3000, 10000]
POWER_RANKS = [1, 4]
MANY_WORKERS = 16


@dataclass
class Point:
    kind: str  # "dense", "Weir", "many" (Weir with MANY_WORKERS) or "PowerSGD"
    label: str
    accuracies: list[float]
    up: float = 1  # the dense bytes divided by the counted bytes
    down: float = 1

    @property
    def accuracy(self) -> float:
        return 100 * mean(self.accuracies)


def measure(job: Path, ratios: Sequence[int], seeds: int, side_seeds: int) -> Iterator[Point]:
    """Yields a point for each scheme.

    Dense training and ratios from 1,000 to 2,000 run with `seeds` seeds, and the others with
    `side_seeds`.
    """
    sizes = report("check", job, {})
    workers, batch = sizes["workers"], sizes["workers"] * sizes["batch_size"]
    quiet = {"training.eval_every": sizes["steps"]}

    def point(kind: str, label: str, results: Sequence[Result]) -> Point:
        up = sizes["dense_bytes_per_step"] / mean(result.sent for result in results)
        down = sizes["dense_bytes_per_step"] / mean(result.received for result in results)
        return Point(kind, label, [result.accuracy for result in results], up, down)

    # One worker with the whole batch takes the same steps as all workers, with fewer messages.
    dense = {**quiet, "compression": {"type": "none"}, "cluster": {}, "training.batch_size": batch}
    runs = [report("run", job, {**dense, "seed": seed}) for seed in range(seeds)]
    yield Point("dense", "Dense", [run["test_accuracy"] for run in runs])
    with hosts(1 + MANY_WORKERS) as (shard, *others):

        def weir(ratio: int, count: int) -> list[Result]:
            settings = {**quiet, "compression.ratio": ratio, "training.batch_size": batch // count}
            return [
                run_weir(job, {**settings, "seed": seed}, [shard], others[:count])
                for seed in range(seeds if 1000 <= ratio <= 2000 else side_seeds)
            ]

        for ratio in ratios:
            yield point("Weir", f"`ratio: {ratio}`", weir(ratio, workers))
        if job == JOBS[0]:
            yield point("many", f"`ratio: 1000`, {MANY_WORKERS} workers", weir(1000, MANY_WORKERS))
        task = Task(job, {})
        for rank in POWER_RANKS:
            results = [
                TorchRun(task, f"powersgd {rank}", others[:workers], seed).run()
                for seed in range(side_seeds)
            ]
            yield point("PowerSGD", f"PowerSGD rank {rank}", results)


def row(name: str, point: Point, dense: Point) -> list[str]:
    each = ", ".join(f"{100 * accuracy:.2f}" for accuracy in point.accuracies)
    change = f"{point.accuracy - dense.accuracy:+.2f}" if point is not dense else ""
    traffic = f"{point.up:,.0f}; {point.down:,.0f}"
    return [name, point.label, traffic, each, f"{point.accuracy:.2f}", change]


def draw(results: dict[str, list[Point]]) -> None:
    with plot("ratios", len(results)) as panels:
        for axes, (name, points) in zip(panels, results.items(), strict=True):
            axes.axhline(points[0].accuracy, color="0.5", linestyle="--", label="dense")
            for kind, style in (("Weir", "o-"), ("PowerSGD", "s-")):
                own = [point for point in points if point.kind == kind]
                ratios = [min(point.up, point.down) for point in own]
                axes.semilogx(ratios, [point.accuracy for point in own], style, label=kind)
            axes.set(title=name, xlabel="times less traffic than dense", ylabel="test accuracy, %")
            axes.legend()


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("jobs", nargs="*", type=Path, default=JOBS)
    parser.add_argument("--ratios", type=int, nargs="+", default=RATIOS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--side-seeds", type=int, default=1, help="for ratios far from 1,000")
    given = parser.parse_args()
    jobs = {report("check", job, {})["name"]: job.resolve() for job in given.jobs}
    results: dict[str, list[Point]] = {name: [] for name in jobs}
    rows = []
    for name, job in jobs.items():
        for point in measure(job, given.ratios, given.seeds, given.side_seeds):
            results[name].append(point)
            rows.append(row(name, point, results[name][0]))
            print(*rows[-1], sep=" | ", file=sys.stderr)
    head = ["Job", "Scheme", "Less traffic: up; down", "Accuracy by seed, %", "Mean", "From dense"]
    show_table("ratios", head, rows, given.write)
    if given.write:
        draw(results)


if __name__ == "__main__":
    main()
