"""Measures the time and memory that Weir adds to a PyTorch step, on bench/wide.yaml's model."""

import argparse
import copy
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import Any

from bench.support.rerun import worker_environment
from tests.harness.paths import WEIR

WIDTHS = [784, *[1808] * 5, 10]
BATCH = 256
STEPS_PER_TURN = 10


def work(mode: str, turns: int) -> None:
    """Trains in a worker process, and writes the measurements to the file `result`.

    In mode `both`, a plain copy of the model alternates with one on Weir, so that a change in the
    machine's speed affects both.
    """
    import torch

    import weir.torch

    torch.manual_seed(0)
    layers: list[torch.nn.Module] = []
    for before, after in pairwise(WIDTHS):
        layers += [torch.nn.Linear(before, after), torch.nn.ReLU()]
    first = torch.nn.Sequential(*layers[:-1])
    names = ["plain", "weir"] if mode == "both" else [mode]
    sides = {}
    for name, model in zip(names, [first, *(copy.deepcopy(first) for _ in names[1:])], strict=True):
        optimizer: Any = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
        if name == "weir":
            optimizer = weir.torch.DistributedOptimizer(optimizer, model)
        sides[name] = model, optimizer
    seconds: dict[str, list[float]] = {name: [] for name in names}
    for _ in range(turns + 1):
        for name, (model, optimizer) in sides.items():
            for step in range(STEPS_PER_TURN + 1):
                if step == 1:  # step 0 is not timed, because it waits for the other workers
                    start = time.perf_counter()
                inputs, labels = torch.randn(BATCH, WIDTHS[0]), torch.randint(WIDTHS[-1], (BATCH,))
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(inputs), labels).backward()
                optimizer.step()
            seconds[name].append((time.perf_counter() - start) / STEPS_PER_TURN)
    if "weir" in sides:
        sides["weir"][1].close()
    peak = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    weights = sum(parameter.numel() for parameter in first.parameters())
    if os.environ.get("LOCAL_RANK", "0") == "0":
        result = {name: times[1:] for name, times in seconds.items()}
        Path("result").write_text(json.dumps(result | {"bytes": peak / weights}))


def run(mode: str, turns: int, settings: list[str]) -> Any:
    words = [sys.executable, "-m", __spec__.name, f"--turns={turns}", f"--worker={mode}"]
    environment = worker_environment()
    if mode != "both":  # keeps memory that was freed out of the peak
        environment["MALLOC_MMAP_THRESHOLD_"] = "131072"
    if mode != "plain":
        words = [WEIR, "run", "job.yaml", *(f"--set={each}" for each in settings), "--", *words]
    with tempfile.TemporaryDirectory() as name:
        Path(name, "job.yaml").write_text("name: step\n")
        done = subprocess.run(words, cwd=name, env=environment, capture_output=True, timeout=3600)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.decode())
        return json.loads(Path(name, "result").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=15)
    parser.add_argument("--ratios", type=int, nargs="+", default=[1000, 100])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(arguments.worker, arguments.turns)
    print("| Ratio | Workers | Plain | On Weir | Added (range) | Added memory |")
    print("|---|---|---|---|---|---|")
    plain_bytes = run("plain", 1, [])["bytes"]
    for ratio in arguments.ratios:
        added_bytes = run("weir", 1, [f"compression.ratio={ratio}"])["bytes"] - plain_bytes
        for workers in arguments.workers:
            times = run(
                "both",
                arguments.turns,
                [f"compression.ratio={ratio}", f"cluster.workers={workers}"],
            )
            added = [
                ours / plain - 1 for ours, plain in zip(times["weir"], times["plain"], strict=True)
            ]
            plain, ours = (1e3 * statistics.median(times[name]) for name in ("plain", "weir"))
            print(f"| {ratio:,} | {workers} | {plain:.0f} ms | {ours:.0f} ms ", end="")
            print(
                f"| {statistics.median(added):.1%} ({min(added):.0%} to {max(added):.0%}) ", end=""
            )
            print(f"| {added_bytes:.1f} B/weight |", flush=True)


if __name__ == "__main__":
    main()
