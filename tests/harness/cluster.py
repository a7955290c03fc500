"""A job's daemons on this machine, started one by one so that they can be disturbed."""

import json
import os
import signal
import subprocess
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tests.harness.paths import WEIR
from tests.harness.processes import Process, free_addresses, set_options, wait_for


def scrape(url: str) -> dict[str, float]:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url + "/metrics", timeout=10) as reply:
        lines = reply.read().decode().splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


class Cluster:
    """Daemons are named "shard K" and "worker NAME". Leaving its `with` block ends them all."""

    def __init__(
        self, job: Path, folder: Path, shards: int, workers: int, settings: Mapping[str, object]
    ) -> None:
        self.folder = folder
        self.addresses = free_addresses(shards)
        self.settings = {
            "cluster.servers": self.addresses,
            "cluster.workers": workers,
            "training.threads": 1,
            "output": "out",
            **settings,
        }
        self.shards = [f"shard {k}" for k in range(shards)]
        self.workers = [f"worker {k}" for k in range(workers)]
        self.daemons: dict[str, Process] = {}
        self._job = job.resolve()
        self._started: list[Process] = []

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._started:
            process.__exit__()

    def start(self, name: str, *extra: str, prefix: Sequence[str] = ()) -> Process:
        kind, which = name.split()
        words = (
            ["server", f"--shard={which}", "--threads=1"]
            if kind == "shard"
            else ["worker", f"--name={which}", f"--state-dir=state-{which}", "--device=cpu"]
        )
        words += [str(self._job), *set_options(self.settings), *extra]
        self.daemons[name] = Process(words, self.folder, prefix)
        self._started.append(self.daemons[name])
        return self.daemons[name]

    def start_all(self) -> None:
        for name in self.shards + self.workers:
            self.start(name)

    def signal(self, name: str, number: signal.Signals) -> None:
        os.kill(self.daemons[name].popen.pid, number)

    def kill_and_restart(self, name: str) -> None:
        self.signal(name, signal.SIGKILL)
        self.daemons[name].wait()
        self.start(name)

    def ask(self, command: str, *extra: str) -> subprocess.CompletedProcess[str]:
        words = [WEIR, command, str(self._job), "--json", *set_options(self.settings), *extra]
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=3600)

    def await_status(self, condition: Callable[[Any], object], seconds: float = 60) -> Any:
        def status() -> Any:
            done = self.ask("status")
            found = done.returncode == 0 and json.loads(done.stdout)
            return found if found and condition(found) else None

        return wait_for(status, seconds)

    def await_training(self, workers: int, steps: int = 1) -> Any:
        """Waits until that many workers have seats, and the job has then gone some steps on."""

        def seated(status: Any) -> bool:
            return [worker["state"] for worker in status["workers"]].count("training") == workers

        goal = self.await_status(seated)["steps"] + steps
        return self.await_status(lambda status: status["steps"] >= goal)

    def finish(self) -> Any:
        """Waits for every daemon to succeed, and returns the summary."""
        for process in self.daemons.values():
            process.succeed(600)
        return json.loads((self.folder / "out" / "summary.json").read_text())

    def events(self, kind: str) -> list[Any]:
        lines = (self.folder / "out" / "history.jsonl").read_text().splitlines()
        return [line for line in map(json.loads, lines) if line["event"] == kind]
