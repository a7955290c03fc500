"""Fixtures for tests of weir.torch on real servers. Most tests run their workers as threads."""

import json
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest
import torch
from safetensors.torch import load_file

import weir.torch
from tests.harness.cluster import Cluster
from tests.harness.paths import WEIR
from tests.harness.processes import script_environment, set_options

torch.set_num_threads(1)

PRELUDE = """\
import json, os, signal, sys, time
import torch
from torch.utils.data import DataLoader, TensorDataset
import weir.torch

def note(**facts):
    with open(f"notes-{os.getpid()}.jsonl", "a") as file:
        print(json.dumps(facts), file=file)

model = torch.nn.Linear(4, 2)
inner = torch.optim.Adam(model.parameters())

def learn(optimizer):
    optimizer.zero_grad()
    model(torch.ones(4)).square().sum().backward()
    optimizer.step()
"""


class Job:
    """A folder with the job file of a PyTorch script."""

    def __init__(self, folder, stack):
        self.folder = folder
        self.path = folder / "job.yaml"
        self.path.write_text("output: out\n")
        self._stack = stack
        self.cluster = None

    def serve(self, workers, settings=None, shards=2, prefix=(), flags=()):
        """Writes the job file, starts its shards, and returns the cluster."""
        self.cluster = self._stack.enter_context(
            Cluster(self.path, self.folder, shards, workers, {})
        )
        del self.cluster.settings["training.threads"]
        self.cluster.settings |= {"cluster.start_timeout": "60s", **(settings or {})}
        keys = {}
        for name, value in self.cluster.settings.items():
            section, _, key = name.rpartition(".")
            (keys.setdefault(section, {}) if section else keys)[key] = value
        self.path.write_text(json.dumps(keys))
        for shard in self.cluster.shards:
            self.cluster.start(shard, *flags, prefix=prefix)
        return self.cluster

    def wrap(self, optimizer, model, **options):
        return weir.torch.DistributedOptimizer(optimizer, model, job=self.path, **options)

    def threads(self, work, count):
        """Starts work(index) in that many threads, and returns their futures."""
        pool = ThreadPoolExecutor(count)
        self._stack.callback(pool.shutdown, wait=False)
        return [pool.submit(work, index) for index in range(count)]

    def train(self, work, workers=1, settings=None):
        """Runs a whole job, and returns the result of work(index) for each worker."""
        self.serve(workers, settings)
        results = [each.result(120) for each in self.threads(work, workers)]
        self.summary = self.cluster.finish()
        return results

    def saved(self, name="out/model.safetensors"):
        return load_file(self.folder / name)

    def script(self, body):
        """Writes PRELUDE and `body` to train.py, and returns the arguments that run it."""
        (self.folder / "train.py").write_text(PRELUDE + textwrap.dedent(body))
        return "--", sys.executable, "train.py"

    def weir(self, command, *words, settings=None):
        words = [WEIR, command, "job.yaml", *set_options(settings or {}), *map(str, words)]
        return subprocess.run(
            words,
            cwd=self.folder,
            env=script_environment(),
            capture_output=True,
            text=True,
            timeout=300,
        )

    def notes(self):
        """Returns what the scripts have passed to note(), by process id."""
        return {
            int(path.stem.split("-")[1]): [
                json.loads(line)
                for line in path.read_text().splitlines(True)
                if line.endswith("\n")
            ]
            for path in self.folder.glob("notes-*.jsonl")
        }


@pytest.fixture
def job(tmp_path):
    with ExitStack() as stack:
        yield Job(tmp_path, stack)
