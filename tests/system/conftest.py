"""Fixtures for tests that run the `weir` program, with real processes, files and sockets."""

import json
import subprocess
from contextlib import ExitStack

import numpy as np
import pytest

from tests.harness.cluster import Cluster
from tests.harness.paths import WEIR
from tests.harness.processes import Process, set_options, wait_for

JOB = """\
name: blobs
model:
  layers:
    - dense: {units: 600, activation: relu}
    - dropout: 0.1
    - dense: {units: 500, activation: tanh}
    - dense: {units: 4}
data:
  train: {inputs: train-x.npy, labels: train-y.npy}
  test: {inputs: test-x.npy, labels: test-y.npy}
  normalize: standard
training:
  epochs: 2
  batch_size: 32
  optimizer: {type: sgd, lr: 2e-2, momentum: 0.9}
cluster: {servers: 2, workers: 2}
output: out
"""


class Project:
    """A folder with a small job and its data."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.out = folder / "out"
        self._stack = stack
        random = np.random.default_rng(0)
        centres = random.normal(size=(4, 20))
        for name, rows in (("train", 1001), ("test", 300)):
            labels = random.integers(4, size=rows)
            inputs = 50 + 10 * (centres[labels] + random.normal(size=(rows, 20)))
            np.save(folder / f"{name}-x.npy", inputs.astype(np.float32))
            np.save(folder / f"{name}-y.npy", labels)
        (folder / "job.yaml").write_text(JOB)

    def weir(self, *words, settings=None):
        command = [WEIR, *map(str, words), *set_options(settings or {})]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=120)

    def json(self, *words, settings=None):
        done = self.weir(*words, "--json", settings=settings)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def refusal(self, *words, settings=None, status=2):
        """Checks that the command fails with `status` and one line, and returns that line."""
        done = self.weir(*words, settings=settings)
        assert done.returncode == status, done.stderr
        assert done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    def start(self, command, *words, settings=None, prefix=()):
        words = [command, "job.yaml", *words, *set_options(settings or {})]
        return self.keep(Process(words, self.folder, prefix))

    def keep(self, process):
        """Keeps `process` until the test ends, and returns it."""
        return self._stack.enter_context(process)

    def cluster(self, settings, start=True):
        """Returns two shards and two workers for a job that does not end by itself.

        With `start`, it starts each daemon and waits until the job trains.
        """
        settings = {"training.epochs": 10**6, **settings}
        cluster = Cluster(self.folder / "job.yaml", self.folder, 2, 2, settings)
        self._stack.enter_context(cluster)
        if start:
            cluster.start_all()
            cluster.await_training(2)
            cluster.await_status(lambda status: "push_ratio" in status)
        return cluster

    def await_status(self, condition):
        def status():
            done = self.weir("status", "job.yaml", "--json")
            found = done.returncode == 0 and json.loads(done.stdout)
            return found if found and condition(found) else None

        return wait_for(status)

    def history(self):
        """Returns the name of each event in the job's history."""
        lines = (self.out / "history.jsonl").read_text().splitlines()
        return [json.loads(line)["event"] for line in lines]

    def summary(self):
        return json.loads((self.out / "summary.json").read_text())


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "caches"))
    with ExitStack() as stack:
        yield Project(tmp_path, stack)
