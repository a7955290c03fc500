"""Measures a job's test accuracy and traffic under each scheme, as means over seeds."""

import argparse
from pathlib import Path
from statistics import mean

from tests.harness.paths import ROOT
from tests.harness.processes import report

SCHEMES: dict[str, dict[str, object]] = {
    "`sync`": {},
    "`ssp`": {"consistency.mode": "ssp"},
    "`async`": {"consistency.mode": "async"},
    "`threshold: 0.001`": {"compression.threshold": 0.001},
    "`ratio: 100`": {"compression.ratio": 100},
    "`type: bf16`": {"compression.type": "bf16"},
    "`type: none`": {"compression.type": "none"},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, default=ROOT / "examples" / "fashion.yaml")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()

    print("| Scheme | Accuracy (range) | Test loss | Push ratio  | Pull ratio |")
    print("|---|---|---|---|---|")
    for name, overrides in SCHEMES.items():
        runs = [
            report("run", arguments.job, {**overrides, "seed": seed})
            for seed in range(arguments.seeds)
        ]
        percent = [100 * run["test_accuracy"] for run in runs]
        loss, push, pull = (
            mean(run[key] for run in runs) for key in ("test_loss", "push_ratio", "pull_ratio")
        )
        print(
            f"| {name} | {mean(percent):.2f}% ({min(percent):.2f}-{max(percent):.2f}) "
            f"| {loss:.3f} | {push:,.0f}  | {pull:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
