"""Runs PyTorch workers on simulated hosts: without an exchange, on DDP, or on Weir."""

import ctypes
import json
import mmap
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from multiprocessing.synchronize import Barrier
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.nn.parallel import DistributedDataParallel

from bench.support.forked import in_workers
from bench.support.torch_task import Task
from tests.harness.host_runs import Result, cluster_settings
from tests.harness.namespaces import Host
from tests.harness.paths import BIN
from tests.harness.processes import Process

WARM_STEPS = 3  # PowerSGD does not compress its first two steps
torch.set_num_threads(1)
sys.path.append(str(BIN.parent / "python"))


def use_large_pages(model: torch.nn.Module) -> None:
    """Moves the weights to huge pages, as Weir's client does, so that every scheme has them."""
    page, collapse = 2 << 20, 25
    for tensor in model.parameters():
        begin = -(-tensor.data_ptr() // page) * page
        size = max((tensor.data_ptr() + tensor.nbytes) // page * page - begin, 0)
        for advice in (mmap.MADV_HUGEPAGE, collapse):
            ctypes.CDLL(None).madvise(ctypes.c_void_p(begin), ctypes.c_size_t(size), advice)


@dataclass
class TorchRun:
    """One training run with a worker on each host.

    The initial broadcast and the first WARM_STEPS steps count towards neither time nor traffic.
    `when_warm` is called once after those steps.
    """

    task: Task
    scheme: str  # "alone", "weir", "ddp", "fp16" or "powersgd RANK"
    hosts: Sequence[Host]
    seed: int = 0
    timed_steps: int | None = None  # if given, this replaces the job's length
    when_warm: Callable[[], None] = lambda: None

    def run(self) -> Result:
        """Runs the workers to their end. Weir's only shard is on the first worker's host."""
        barrier = multiprocessing.get_context("fork").Barrier(len(self.hosts), timeout=600)
        with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
            folder = Path(name)
            if self.scheme == "weir":
                (folder / "job.yaml").write_text(json.dumps(self._weir_job()))
                words = ["server", "job.yaml", "--threads=1"]
                stack.enter_context(Process(words, folder, self.hosts[0].prefix))
            each = in_workers(len(self.hosts), lambda rank: self._work(rank, folder, barrier))
        speed = sum(result.samples_per_second for result in each)
        return Result(speed, each[-1].sent, each[-1].received, each[0].scores)

    def _weir_job(self) -> dict[str, Any]:
        job = {"compression": self.task.job["compression"], "cluster": {}, "security": {}}
        for path, value in cluster_settings(self.hosts[:1], len(self.hosts)).items():
            section, _, key = path.rpartition(".")
            (job[section] if section else job)[key] = value
        return job

    def _wrap_in_ddp(self, model: torch.nn.Module, rank: int, folder: Path) -> torch.nn.Module:
        os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
        store = f"file://{folder}/store"
        dist.init_process_group("gloo", store, rank=rank, world_size=len(self.hosts))
        kind, _, power_rank = self.scheme.partition(" ")
        # With several buckets, the ranks may start PowerSGD's collectives in different orders.
        one_bucket = 10**4 if kind == "powersgd" else None
        ddp = DistributedDataParallel(model, bucket_cap_mb=one_bucket, gradient_as_bucket_view=True)
        if kind == "fp16":
            ddp.register_comm_hook(None, default_hooks.fp16_compress_hook)
        elif kind == "powersgd":
            state = powerSGD_hook.PowerSGDState(None, int(power_rank), start_powerSGD_iter=2)
            ddp.register_comm_hook(state, powerSGD_hook.powerSGD_hook)
        return ddp

    def _work(self, rank: int, folder: Path, barrier: Barrier) -> Result:
        task, host, workers = self.task, self.hosts[rank], len(self.hosts)
        host.enter()
        torch.manual_seed(self.seed)
        forward = model = task.make_model()
        use_large_pages(model)
        optimizer: Any = task.make_optimizer(model)
        if self.scheme == "weir":
            import weir.torch

            os.environ["WEIR_OPTIONS"] = json.dumps({"log_level": "error"})
            optimizer = weir.torch.DistributedOptimizer(optimizer, model, folder / "job.yaml")
        elif self.scheme != "alone":
            forward = self._wrap_in_ddp(model, rank, folder)
        planned = task.steps(workers)
        steps = WARM_STEPS + self.timed_steps if self.timed_steps else planned
        scored = rank == 0 and "test" in task.data and self.scheme != "alone"
        every = task.training.get("eval_every", steps)
        scores = []
        for step, (x, y) in zip(range(steps), task.batches(self.seed, rank, workers), strict=False):
            if step == WARM_STEPS:
                if barrier.wait() == 0:
                    self.when_warm()
                barrier.wait()
                before, start = host.traffic(), time.monotonic()
            optimizer.param_groups[0]["lr"] = task.rate(step, planned)
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(forward(x), y).backward()
            optimizer.step()
            seconds = time.monotonic() - start if step >= WARM_STEPS else 0
            if scored and ((step + 1) % every == 0 or step + 1 == steps):
                with optimizer.job_weights() if self.scheme == "weir" else nullcontext():
                    scores.append((seconds, task.accuracy(model)))
        timed = steps - WARM_STEPS
        sent, received = ((b - a) / timed for a, b in zip(before, host.traffic(), strict=True))
        result = Result(timed * task.training["batch_size"] / seconds, sent, received, scores)
        barrier.wait()
        if self.scheme == "weir":
            optimizer.close()
        return result
