"""Compares the planner's loss and memory estimates with real runs, and times its search."""

import json
import random
import tempfile
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from statistics import mean

from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.cluster import Cluster
from tests.harness.paths import ROOT
from tests.harness.processes import CommandError, report

FASHION = ROOT / "examples" / "fashion.yaml"
WIDE = ROOT / "bench" / "wide.yaml"
SPEECH = ROOT / "examples" / "speech" / "job.yaml"
NO_PLAN = 1  # the exit status of `weir plan` when no plan meets the goal; bad input gives 2
STEPS = 2400
SEEDS = range(10, 13)
# The loss at step n is the mean of the evaluations within this fraction of n on either side.
SMOOTHING = 0.1


def loss_errors(
    job: Path, changes: dict[str, object], folder: Path
) -> dict[tuple[str, float], float]:
    """Returns the relative error of the predicted number of steps to a loss.

    The planner sees the first third of the run. Each key is the kind of loss, and the fraction of
    the run at which the target loss is taken.
    """
    settings: dict[str, object] = {"training.schedule": None, "training.epochs": None}
    settings |= {
        "training.steps": STEPS,
        "training.eval_every": STEPS // 48,
        "output": str(folder / "run"),
    }
    summary = report("run", job, settings | changes, "--restart")
    lines = list(map(json.loads, (folder / "run/history.jsonl").read_text().splitlines()))
    early = [json.dumps(line) for line in lines if line["steps"] <= STEPS / 3]
    (folder / "history.jsonl").write_text("\n".join(early))
    (folder / "summary.json").write_text(json.dumps(summary))
    if not (profile := folder / "profile").exists():
        report("profile", job, changes, f"--output={profile}", "--seconds=0.2")
    scored = [line for line in lines if line["event"] == "evaluation"]

    def loss_at(kind: str, step: float) -> float:
        near = (line for line in scored if abs(line["steps"] / step - 1) <= SMOOTHING)
        return float(mean(line[f"{kind}_loss"] for line in near))

    errors = {}
    for kind, place in product(("train", "test"), (2 / 3, 0.9)):
        target = loss_at(kind, place * STEPS)
        true = next(at for at in range(STEPS // 3, STEPS, 10) if loss_at(kind, at) <= target)
        words = [f"--profile={profile}", f"--history={folder}", f"--loss={kind}"]
        try:
            steps = report("plan", job, settings | changes, *words, f"--target-loss={target}")[
                "steps"
            ]
        except CommandError as error:
            if error.exit_status != NO_PLAN:
                raise
            steps = float("inf")
        errors[kind, place] = steps / true - 1
    return errors


def loss_rows(folder: Path) -> Iterator[list[str]]:
    jobs: list[tuple[str, Path, dict[str, object]]] = [
        ("fashion, SGD at 0.02", FASHION, {"training.optimizer.lr": 0.02}),
        ("The same in `ssp`", FASHION, {"training.optimizer.lr": 0.02, "consistency.mode": "ssp"}),
        ("fashion, Adam at 0.0003", FASHION, {"training.optimizer": {"type": "adam", "lr": 3e-4}}),
    ]
    narrow = [
        {"dense": {"units": 128, "activation": "tanh"}},
        {"dropout": 0.2},
        {"dense": {"units": 10}},
    ]
    jobs.append(("New: fashion, 128 tanh units and dropout", FASHION, {"model.layers": narrow}))
    if (SPEECH.parent / "data").exists():
        jobs.append(("speech", SPEECH, {}))
        jobs.append(("New: speech, SGD at 0.01", SPEECH, {"training.optimizer.lr": 0.01}))
    for name, job, changes in jobs:
        place = Path(tempfile.mkdtemp(dir=folder))
        runs = [loss_errors(job, {**changes, "seed": seed}, place) for seed in SEEDS]
        yield [
            name,
            *(
                ", ".join(f"{run[key]:+.0%}".replace("+inf%", "never") for run in runs)
                for key in runs[0]
            ),
        ]


def memory_rows(folder: Path) -> Iterator[list[str]]:
    convolution = [
        {"conv1d": {"filters": 64, "kernel": 9, "activation": "relu"}},
        {"max_pool1d": 4},
    ]
    jobs: list[tuple[str, Path, dict[str, object]]] = [
        ("fashion", FASHION, {}),
        ("fashion, batch 8,192", FASHION, {"training.batch_size": 8192}),
        (
            "A convolution, batch 512",
            FASHION,
            {"model.layers": [*convolution, {"dense": {"units": 10}}], "training.batch_size": 512},
        ),
        ("wide", WIDE, {}),
        (
            "wide, Adam, ratio 100",
            WIDE,
            {"training.optimizer": {"type": "adam"}, "compression.ratio": 100},
        ),
        ("wide, no compression", WIDE, {"compression": {"type": "none"}}),
    ]
    for name, job, changes in jobs:
        cells = [name]
        for key, daemon, every in (("peak", "worker 0", "1h"), ("shard", "shard 0", 8)):
            settings = {"training.epochs": None, "training.steps": 20, "checkpoint.every": every}
            place = Path(tempfile.mkdtemp(dir=folder))
            with Cluster(job, place, 1, 1, settings | changes) as cluster:
                predicted = report("analyze", job, cluster.settings)[f"{key}_memory_bytes"]
                cluster.start_all()
                cluster.finish()
            peak = cluster.daemons[daemon].peak_bytes
            cells += [
                f"{predicted / 2**20:.0f}, {peak / 2**20:.0f}",
                f"{predicted / peak - 1:+.0%}",
            ]
        yield cells


def search_rows(folder: Path) -> Iterator[list[str]]:
    generator = random.Random(0)
    lines = ["name,vcpus,memory_gb,gpu,gpus,usd_per_hour,spot_usd_per_hour,speed,link_mbit"]
    for i in range(1000):
        vcpus, gpus = 2 ** generator.randint(1, 7), generator.choice([0, 0, 0, 0, 1, 2, 8])
        price = (0.04 * vcpus + gpus) * generator.uniform(0.7, 1.4)
        cells = [
            f"type-{i}",
            vcpus,
            vcpus * generator.choice([1, 4, 8]),
            generator.choice(["t4", "l4", "a100"]),
        ]
        cells += [
            gpus,
            price,
            price * generator.uniform(0.2, 0.7),
            generator.uniform(0.6, 1.5),
            10 ** generator.uniform(2, 4.5),
        ]
        lines.append(",".join(map(str, cells)))
    (catalog := folder / "catalog.csv").write_text("\n".join(lines))
    report("profile", WIDE, {}, f"--output={folder}/wide", "--seconds=0.5")
    settings = {
        "training.steps": None,
        "training.epochs": 10**5,
        "training.scaling": "strong",
        "training.batch_size": 32,
    }
    for goal in (
        "--deadline=100h",
        "--deadline=24h",
        "--deadline=6h",
        "--budget=100",
        "--deadline=3m",
    ):
        seconds, workers = [], "no plan"
        for _ in range(5):
            start = time.monotonic()
            try:
                plan = report(
                    "plan", WIDE, settings, f"--profile={folder}/wide", f"--catalog={catalog}", goal
                )
                workers = f"{plan['plan']['workers']:,}"
            except CommandError as error:
                if error.exit_status != NO_PLAN:
                    raise
            seconds.append(time.monotonic() - start)
        yield [f"`{goal}`", workers, median_and_range(seconds, ".2f")]


def main() -> None:
    parts = {
        "loss": (
            ["Job", "Training loss at 2/3", "At 0.9", "Test loss at 2/3", "At 0.9"],
            loss_rows,
        ),
        "memory": (
            ["Job", "Worker: predicted, measured MiB", "Error", "Shard", "Error"],
            memory_rows,
        ),
        "search": (["Goal", "Workers chosen", "Seconds"], search_rows),
    }
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=list(parts))
    given = parser.parse_args()
    for name, (head, rows) in parts.items():
        if given.only in (None, name):
            with tempfile.TemporaryDirectory() as folder:
                show_table(name, head, rows(Path(folder)), given.write)


if __name__ == "__main__":
    main()
