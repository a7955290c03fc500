"""Measures a job's time, accuracy and energy under each rule of `training.scaling`."""

from collections.abc import Iterator
from pathlib import Path

from bench.support.results_page import make_parser, show_table
from tests.harness.paths import ROOT
from tests.harness.processes import CommandError, report

# Each rule has the values of `mode`, `batch` and `lr`.
RULES = [
    ("strong", "fixed", "fixed"),
    ("strong", "fixed", "sqrt"),
    ("strong", "fixed", "linear"),
    ("strong", "cbrt", "linear"),
    ("strong", "sqrt", "linear"),
    ("strong", "linear", "linear"),
    ("weak", "fixed", "fixed"),
    ("weak", "fixed", "linear"),
]


def sweep(job: Path, epochs: int, counts: list[int]) -> Iterator[list[str]]:
    for workers in counts:
        for mode, batch, rate in RULES if workers > 1 else RULES[:1]:
            overrides = {
                "cluster.workers": workers,
                "training.epochs": epochs,
                "training.scaling": {"mode": mode, "batch": batch, "lr": rate},
            }
            plan = report("check", job, overrides)
            row = [str(workers), mode, batch, rate, str(plan["epochs"]), str(plan["batch_size"])]
            try:
                run = report("run", job, overrides)
            except CommandError as error:
                if error.summary.get("stop_cause") != "diverged":
                    raise
                yield [*row, "", "diverged", ""]
                continue
            accuracy = run.get("test_accuracy")
            yield [
                *row,
                f"{run['train_seconds']:.1f}",
                f"loss {run['test_loss']:.4g}" if accuracy is None else f"{accuracy:.2%}",
                f"{run['energy_joules']:,.0f}" if "energy_joules" in run else run["energy"],
            ]


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("job", nargs="?", type=Path, default=ROOT / "examples" / "fashion.yaml")
    parser.add_argument("--epochs", type=int, default=2, help="training.epochs, before scaling")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2, 4])
    arguments = parser.parse_args()
    head = "Workers|Mode|Batch rule|Rate rule|Epochs|Batch|Seconds|Accuracy|Joules".split("|")
    rows = sweep(arguments.job, arguments.epochs, arguments.workers)
    show_table("scaling", head, rows, arguments.write)


if __name__ == "__main__":
    main()
