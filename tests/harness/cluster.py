"""Starts a job's daemons on this machine one by one, so that each can be killed or frozen."""

import json
import os
import signal
import subprocess
import urllib.request
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tests.harness.paths import BIN, WEIR
from tests.harness.processes import Process, free_addresses, set_options, wait_for


def scrape(url: str) -> dict[str, float]:
    """Returns a daemon's metrics. Each key is a metric's name with its labels."""
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with opener.open(url + "/metrics", timeout=10) as reply:
        lines = reply.read().decode().splitlines()
    pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in pairs}


class Cluster:
    """The shards and workers of one job. Leaving its `with` block kills them all.

    Daemons are named "shard K", "relay NAME" and "worker NAME". `daemons` has the newest process of
    each name.
    """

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
        self.relays: dict[str, str] = {}
        self.shard_threads = 1
        self.daemons: dict[str, Process] = {}
        self._job = job.resolve()
        self._started: list[Process] = []

    def __enter__(self) -> "Cluster":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._started:
            process.__exit__()

    def relay(self, name: str) -> str:
        """Returns the address of the relay with this name."""
        if name not in self.relays:
            self.relays[name] = free_addresses(1)[0]
        return self.relays[name]

    def start(self, name: str, *extra: str, prefix: Sequence[str] = (), bin: Path = BIN) -> Process:
        kind, which = name.split()
        if kind == "shard":
            words = ["server", f"--shard={which}", f"--threads={self.shard_threads}"]
        elif kind == "relay":
            words = ["relay", f"--name={which}", f"--listen={self.relay(which)}", "--threads=1"]
        else:
            words = ["worker", f"--name={which}", f"--state-dir=state-{which}"]
        if kind == "worker" and "--" not in extra:  # a script chooses its own device
            words.append("--device=cpu")
        words += [str(self._job), *set_options(self.settings), *extra]
        self.daemons[name] = Process(words, self.folder, prefix, bin)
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
        """Runs a command such as `weir status` or `weir stop` on this job, with `--json`."""
        words = [WEIR, command, str(self._job), "--json", *set_options(self.settings), *extra]
        return subprocess.run(words, cwd=self.folder, capture_output=True, text=True, timeout=3600)

    def await_status(self, condition: Callable[[Any], object], seconds: float = 60) -> Any:
        """Polls `weir status`, and returns the first status that meets `condition`."""

        def status() -> Any:
            done = self.ask("status")
            found = done.returncode == 0 and json.loads(done.stdout)
            return found if found and condition(found) else None

        return wait_for(status, seconds)

    def await_training(self, workers: int, steps: int = 1) -> Any:
        """Waits until exactly `workers` workers train, and then for `steps` more steps."""

        def all_admitted(status: Any) -> bool:
            return [worker["state"] for worker in status["workers"]].count("training") == workers

        goal = self.await_status(all_admitted)["steps"] + steps
        return self.await_status(lambda status: status["steps"] >= goal)

    def finish(self) -> Any:
        """Waits for every daemon to succeed, and returns the summary."""
        for process in self.daemons.values():
            process.succeed(600)
        return json.loads((self.folder / "out" / "summary.json").read_text())

    def events(self, kind: str) -> list[Any]:
        """Returns the events of this kind in the job's history."""
        lines = (self.folder / "out" / "history.jsonl").read_text().splitlines()
        return [line for line in map(json.loads, lines) if line["event"] == kind]
