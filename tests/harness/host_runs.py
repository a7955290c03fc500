"""Runs jobs of Weir's built-in workers on simulated hosts, and measures them."""

import json
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tests.harness import mpi
from tests.harness.namespaces import Host
from tests.harness.paths import BIN
from tests.harness.processes import Process, set_options

Settings = Mapping[str, object]


@dataclass
class Result:
    """The measurements of one training run, on Weir or on PyTorch."""

    samples_per_second: float
    # These are the bytes per step on the last worker's interface.
    sent: float = 0
    received: float = 0
    scores: list[tuple[float, float]] = field(default_factory=list)  # seconds, test accuracy
    summary: dict[str, Any] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)

    @property
    def accuracy(self) -> float:
        return self.scores[-1][1]

    def seconds_to(self, accuracy: float) -> float:
        """Returns the training time until `accuracy` was first reached, or infinity."""
        return next((seconds for seconds, got in self.scores if got >= accuracy), float("inf"))


def cluster_settings(shards: Sequence[Host], workers: int) -> dict[str, object]:
    return {
        "cluster.servers": [f"{host.address}:{7070 + i}" for i, host in enumerate(shards)],
        "cluster.workers": workers,
        "security.mode": "none",
        "output": "out",
    }


def read_result(output: Path) -> Result:
    summary = json.loads((output / "summary.json").read_text())
    history = list(map(json.loads, (output / "history.jsonl").read_text().splitlines()))
    scored = [line for line in history if line["event"] == "evaluation"]
    scores = [(line["train_seconds"], line["test_accuracy"]) for line in scored]
    return Result(summary["samples_per_second"], 0, 0, scores, summary, history)


def _run_counted(host: Host, start: Callable[[Path], Iterable[Process]]) -> Result:
    """Runs the processes from `start` to their end, and counts the traffic of `host`.

    The bytes per step are the whole run's bytes, including its start and end, divided by its steps.
    """
    before = host.traffic()
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        for process in reversed(list(map(stack.enter_context, start(Path(name))))):
            process.succeed()
        result = read_result(Path(name, "out"))
    result.sent, result.received = (
        (now - then) / result.summary["steps"]
        for then, now in zip(before, host.traffic(), strict=True)
    )
    return result


def run_weir(
    job: Path, settings: Settings, shards: Sequence[Host], workers: Sequence[Host]
) -> Result:
    """Runs a job with servers. A host may be in both `shards` and `workers`."""
    all_settings = {**cluster_settings(shards, len(workers)), "training.threads": 1, **settings}
    words = [job.resolve(), *set_options(all_settings)]

    def start(folder: Path) -> Iterable[Process]:
        for i, host in enumerate(shards):
            yield Process(["server", *words, f"--shard={i}", "--threads=1"], folder, host.prefix)
        for host in workers:
            yield Process(["worker", *words, "--device=cpu"], folder, host.prefix)

    return _run_counted(workers[-1], start)


def run_on_hosts(
    job: Path, shards: Sequence[Host], workers: Sequence[Host], order: Sequence[int], folder: Path
) -> Any:
    """Starts the daemons one at a time, and returns the job's summary.

    `order` holds indexes into the list of the shards followed by the workers.
    """
    overrides: Mapping[str, object] = {
        "cluster.servers": [f"{host.address}:7070" for host in shards],
        "cluster.workers": len(workers),
        "security.mode": "none",
        "training.threads": 1,
        "output": "out",
    }
    words = [job.resolve(), *set_options(overrides)]
    daemons = [(["server", *words, f"--shard={i}"], host) for i, host in enumerate(shards)]
    daemons += [(["worker", *words], host) for host in workers]
    with ExitStack() as stack:
        started = []
        for command, host in (daemons[i] for i in order):
            started.append(stack.enter_context(Process(command, folder, host.prefix)))
            started[-1].metrics_url()
            time.sleep(0.2)  # lets it try to connect before the next daemon starts
        for process in started:
            process.succeed()
    return json.loads((folder / "out" / "summary.json").read_text())


def run_ranks(job: Path, settings: Settings, workers: Sequence[Host]) -> Result:
    """Runs an MPI job with one rank on each host. `settings` must set `cluster.exchange`."""
    all_settings = {"security.mode": "none", "output": "out", "training.threads": 1, **settings}
    words = ["worker", job.resolve(), "--device=cpu", *set_options(all_settings)]
    return _run_counted(
        workers[-1], lambda folder: [Process(words, folder, mpi.on_hosts(workers, folder))]
    )


def run_alone(job: Path, settings: Settings, workers: int) -> Result:
    """Runs `workers` processes at once that each train their own model and exchange nothing.

    Their total speed is the upper limit for a job with that many workers.
    """
    all_settings = {"cluster.workers": workers, "training.threads": 1, **settings}
    words = [str(BIN / "alone"), str(job)]
    words += [f"{key}={json.dumps(value)}" for key, value in all_settings.items()]
    copies = [subprocess.Popen(words, stdout=subprocess.PIPE) for _ in range(workers)]
    return Result(sum(float(copy.communicate(timeout=3600)[0]) for copy in copies))
