"""Compares a worker's step with its matrix products alone, and measures memory per weight."""

import argparse
import json
import os
import subprocess
import tempfile
from contextlib import ExitStack
from pathlib import Path
from statistics import mean, median
from typing import Any

from tests.harness.paths import BIN, ROOT
from tests.harness.processes import Process, free_addresses, report, set_options


def bare_seconds(sizes: Any, workers: int) -> float:
    """Times the matrix products of one step.

    It runs as many copies at once as there are workers, because workers share caches and memory.
    """
    units = [layer["outputs"] for layer in sizes["layers"] if layer["parameters"]]
    words = [str(BIN / "bare_products"), *map(str, [sizes["batch_size"], sizes["inputs"], *units])]
    environment = {**os.environ, "OMP_NUM_THREADS": "1"}
    copies = [
        subprocess.Popen(words, stdout=subprocess.PIPE, env=environment) for _ in range(workers)
    ]
    return mean(float(copy.communicate(timeout=600)[0]) for copy in copies)


def train(job: Path, workers: int) -> tuple[float, int, int]:
    """Returns the seconds per step, with waiting, and the peak bytes of a worker and the shard."""
    overrides = {
        "cluster.servers": free_addresses(1),
        "cluster.workers": workers,
        "training.threads": 1,
        "output": "out",
    }
    words = [job.resolve(), *set_options(overrides)]
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        folder = Path(name)
        commands = [["server", *words]] + [["worker", *words, "--device=cpu"]] * workers
        daemons = [stack.enter_context(Process(command, folder)) for command in commands]
        for daemon in daemons:
            daemon.succeed()
        summary = json.loads((folder / "out" / "summary.json").read_text())
    peaks = [daemon.peak_bytes for daemon in daemons]
    return summary["train_seconds"] / summary["steps"], max(peaks[1:]), peaks[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, default=ROOT / "bench" / "wide.yaml")
    parser.add_argument("--repeats", type=int, default=11)
    arguments = parser.parse_args()
    sizes = report("check", arguments.job, {})
    weights = sizes["parameters"]
    data_and_activations = sizes["worker_data_bytes"] + sizes["worker_activation_bytes"]

    print("| Workers | Bare products | Whole step | Ratio (range) | Worker | Shard |")
    print("|---|---|---|---|---|---|")
    for workers in (1, 2):
        # The two measurements alternate, so that a change in the machine's speed affects both.
        bare = [bare_seconds(sizes, workers)]
        runs = []
        for _ in range(arguments.repeats):
            runs.append(train(arguments.job, workers))
            bare.append(bare_seconds(sizes, workers))
        steps, worker_peaks, shard_peaks = zip(*runs, strict=True)
        ratios = [step / mean(bare[i : i + 2]) for i, step in enumerate(steps)]
        print(
            f"| {workers} | {1e3 * median(bare):.0f} ms | {1e3 * median(steps):.0f} ms "
            f"| {median(ratios):.2f} ({min(ratios):.2f}-{max(ratios):.2f}) "
            f"| {(max(worker_peaks) - data_and_activations) / weights:.1f} B/weight "
            f"| {max(shard_peaks) / weights:.1f} B/weight |",
            flush=True,
        )


if __name__ == "__main__":
    main()
