"""Measures the time and memory that Weir adds to a PyTorch step, on bench/wide.yaml's model."""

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
from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.paths import BIN, ROOT, released_bin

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


def run(mode: str, turns: int, settings: list[str], bin: Path = BIN) -> Any:
    words = [sys.executable, "-m", __spec__.name, f"--turns={turns}", f"--worker={mode}"]
    environment = worker_environment()
    environment["PYTHONPATH"] = os.pathsep.join([str(bin.parent / "python"), str(ROOT)])
    if mode != "both":  # keeps memory that was freed out of the peak
        environment["MALLOC_MMAP_THRESHOLD_"] = "131072"
    if mode != "plain":
        options = [f"--set={each}" for each in settings]
        words = [str(bin / "weir"), "run", "job.yaml", *options, "--", *words]
    with tempfile.TemporaryDirectory() as name:
        Path(name, "job.yaml").write_text("name: step\n")
        done = subprocess.run(words, cwd=name, env=environment, capture_output=True, timeout=3600)
        if done.returncode != 0:
            raise RuntimeError(done.stderr.decode())
        return json.loads(Path(name, "result").read_text())


def added_ms(turns: int, settings: list[str], bin: Path) -> tuple[float, float]:
    """Returns the plain step's time and what Weir adds to it, as medians over the turns."""
    times = run("both", turns, settings, bin)
    added = [ours - plain for ours, plain in zip(times["weir"], times["plain"], strict=True)]
    return 1e3 * statistics.median(times["plain"]), 1e3 * statistics.median(added)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--runs", type=int, default=3, help="of each build, in rotation")
    parser.add_argument("--turns", type=int, default=5, help="in each run")
    parser.add_argument("--ratios", type=int, nargs="+", default=[1000, 100])
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--worker", help="only for the benchmark's own use")
    given = parser.parse_args()
    if given.worker:
        return work(given.worker, given.turns)
    builds = [BIN, released_bin()]
    plain_bytes = run("plain", 1, [])["bytes"]
    rows = []
    for ratio in given.ratios:
        setting = f"compression.ratio={ratio}"
        memory = [run("weir", 3, [setting], bin)["bytes"] - plain_bytes for bin in builds]
        for workers in given.workers:
            settings = [setting, f"cluster.workers={workers}"]
            runs = [
                [added_ms(given.turns, settings, bin) for bin in builds] for _ in range(given.runs)
            ]
            rows.append(
                [
                    f"{ratio:,}",
                    str(workers),
                    f"{statistics.median(new[0] for new, _ in runs):.0f}",
                    *(median_and_range([run[i][1] for run in runs], ".0f") for i in (0, 1)),
                    median_and_range([new[1] / old[1] for new, old in runs], ".2f"),
                    "; ".join(f"{each:.2f}" for each in memory),
                ]
            )
    head = ["Ratio", "Workers", "Plain, ms", "Added, ms", "Added by Weir 0.1", "Over Weir 0.1"]
    show_table("torch-step", [*head, "Added bytes a weight: now; 0.1"], rows, given.write)


if __name__ == "__main__":
    main()
