"""Measures what one huge change does to a model with and without the guard, and what it costs."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.support.rerun import worker_environment
from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.paths import ROOT, WEIR
from tests.harness.processes import report

JOB = ROOT / "examples" / "fashion.yaml"
WIDE_JOB = ROOT / "bench" / "wide.yaml"
WORKERS = 2
STEPS = 600
BAD_STEP = 200
CHANGES = {
    "none": "None",
    "1e6": "A weight is set to 1e6",
    "1e15": "A weight is set to 1e15",
    "rate": "One step at a rate of 1e6",
}


def work(change: str) -> None:
    """Trains in a worker process. The leader writes the test accuracy to the file `result`."""
    import torch

    import weir.torch
    from bench.support.torch_task import Task

    torch.manual_seed(0)
    task = Task(JOB, {})
    model = task.make_model()
    with weir.torch.DistributedOptimizer(task.make_optimizer(model), model) as optimizer:
        batches = task.batches(0, optimizer.rank, WORKERS)
        for step, (inputs, labels) in zip(range(STEPS), batches, strict=False):
            bad = (step, optimizer.rank) == (BAD_STEP, 1) and change != "none"
            rate = 1e6 if bad and change == "rate" else task.rate(step, STEPS)
            optimizer.param_groups[0]["lr"] = rate
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(inputs), labels).backward()
            if bad and change != "rate":
                list(model.parameters())[-2].data[0, 0] = float(change)
            optimizer.step()
    if optimizer.is_leader:
        Path("result").write_text(str(task.accuracy(model)))


def outcome(change: str, guard: bool) -> str:
    words = [str(WEIR), "run", "job.yaml", "--", sys.executable, "-m", __spec__.name]
    with tempfile.TemporaryDirectory() as name:
        Path(name, "job.yaml").write_text(
            json.dumps({"guard": guard, "cluster": {"workers": WORKERS}, "output": "out"})
        )
        words.append(f"--worker={change}")
        subprocess.run(words, cwd=name, env=worker_environment(), capture_output=True, timeout=600)
        summary = json.loads(Path(name, "out", "summary.json").read_text())
        if summary["state"] != "finished":
            return str(summary["state"])
        refused = f", {summary['refused_pushes']} refused" if guard else ""
        return f"{float(Path(name, 'result').read_text()):.2%}{refused}"


def added_percent() -> float:
    """Returns the time that the guard adds to compressing, as a percentage of the whole step."""
    runs = [
        report("run", WIDE_JOB, {"guard": guard, "cluster.workers": 1, "training.threads": 1})
        for guard in (True, False)
    ]
    on, off = (float(run["workers"][0]["encode_seconds"]) for run in runs)
    return 100 * (on - off) / float(runs[1]["train_seconds"])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=7, help="for the guard's cost")
    parser.add_argument("--worker", help="only for the benchmark's own use")
    given = parser.parse_args()
    if given.worker:
        return work(given.worker)
    rows = [[label, outcome(key, True), outcome(key, False)] for key, label in CHANGES.items()]
    show_table("bad-changes", ["Change", "With the guard", "`guard: false`"], rows, given.write)
    added = [added_percent() for _ in range(given.turns)]
    cost = [[median_and_range(added, ".1f").replace("--", " to -")]]
    show_table("guard-cost", ["Added time, % of a step"], cost, given.write)


if __name__ == "__main__":
    main()
