"""Trains the text task on four workers: dense, on Weir, and with two kinds of local steps.

Each `train` returns the losses, and as "bytes" what one worker sends and receives in a step.
"""

import json
import math
import os
import sys
import tempfile
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from statistics import mean

import torch
import torch.distributed as dist
from torch.nn.utils import parameters_to_vector, vector_to_parameters

from bench.regions.text_task import STEPS, WORKERS, Learner, Text, score
from bench.support.forked import in_workers
from bench.support.rivals import install_rival
from bench.support.weir_scripts import weir
from tests.harness.namespaces import hosts
from tests.harness.processes import Process, free_addresses
from tests.harness.tcp_relay import Relay

Result = dict[str, float]
# On an idle machine, this is longer than the workers need for 17 steps, so every update is as late
# as the job allows.
LATE_ROUND_TRIP_SECONDS = 2


def dense_bytes(model: torch.nn.Module) -> int:
    return sum(parameter.nbytes for parameter in model.parameters())


@dataclass(frozen=True)
class Dense:
    """One process with the batches of all workers, which is what DDP computes."""

    rate: float

    def train(self, text: Text, seed: int) -> Result:
        learner = Learner(seed, self.rate, [text.batches(seed, rank) for rank in range(WORKERS)])
        for step in range(STEPS):
            learner.step(step)
        return {**score(learner.model, text), "bytes": 2 * dense_bytes(learner.model)}


@dataclass(frozen=True)
class Weir:
    """Four scripts and one shard, with updates `late` steps late."""

    rate: float
    turns: bool = True
    late: int = 0
    ratio: int = 1000

    def train(self, text: Text, seed: int) -> Result:
        (shard,) = free_addresses(1)
        delay = LATE_ROUND_TRIP_SECONDS / 2 if self.late else 0
        job = {
            "consistency": {"mode": "ssp", "staleness": self.late} if self.late else {},
            "compression": {"ratio": self.ratio, "turns": self.turns},
            "output": "out",
        }
        with tempfile.TemporaryDirectory() as name, Relay(shard, delay) as link:
            folder = Path(name)
            for file, address in (("shard.yaml", shard), ("worker.yaml", link.address)):
                cluster = {"servers": [address], "workers": WORKERS}
                (folder / file).write_text(json.dumps({**job, "cluster": cluster}))
            with Process(["server", "shard.yaml", "--threads=1"], folder) as server:
                results = in_workers(WORKERS, lambda rank: self._work(text, seed, rank, folder))
                server.succeed()
            summary = json.loads((folder / "out" / "summary.json").read_text())
        if (late := results[0]["late"]) < self.late - 1:
            raise RuntimeError(f"updates were only {late:.1f} steps late; the machine is too busy")
        # One worker sends the first weights, which no other scheme counts.
        traffic = summary["bytes_pushed"] + summary["bytes_pulled"] - results[0].pop("model_bytes")
        return {**results[0], "bytes": traffic / WORKERS / STEPS}

    @staticmethod
    def _work_with(learner: Learner, job: Path) -> float:
        """Trains, and returns by how many steps the updates were late on average."""
        os.environ["WEIR_OPTIONS"] = json.dumps({"log_level": "error"})
        lateness = []
        with weir.torch.DistributedOptimizer(learner.optimizer, learner.model, job) as optimizer:
            learner.optimizer = optimizer
            for step in range(STEPS):
                lateness.append(step - optimizer.global_step)
                learner.step(step)
        return mean(lateness)

    def _work(self, text: Text, seed: int, rank: int, folder: Path) -> Result:
        learner = Learner(seed, self.rate, [text.batches(seed, rank)])
        late = self._work_with(learner, folder / "worker.yaml")
        scores = score(learner.model, text) if rank == 0 else {}
        return {**scores, "late": late, "model_bytes": dense_bytes(learner.model)}


@dataclass(frozen=True)
class DiLoCo:
    """torchft's DiLoCo on Gloo, with each worker in a network namespace of its own."""

    rate: float
    outer_rate: float
    outer_damping: float  # 1 minus the outer optimizer's Nesterov momentum
    steps: int = STEPS
    local_steps: int = 16
    overlap: int = 0  # the steps that it takes while a round is under way
    kept: float = 0  # the weight of the local model when such a round ends

    def train(self, text: Text, seed: int) -> Result:
        telemetry = ["opentelemetry-sdk==1.39.0", "opentelemetry-exporter-otlp-proto-http==1.39.0"]
        sys.path.append(str(install_rival("torchft", ["torchft==0.2.0"], telemetry)))
        import torchft
        from torchft.coordination import LighthouseServer
        from torchft.local_sgd import DiLoCo as Rounds

        def work(rank: int) -> Result:
            host, lighthouse = made[rank], f"{made[0].address}:29510"
            host.enter()
            os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
            server = LighthouseServer(lighthouse, WORKERS) if rank == 0 else None
            store = dist.TCPStore(host.address, 0, is_master=True, wait_for_workers=False)  # type: ignore[attr-defined]
            learner = Learner(seed, self.rate, [text.batches(seed, rank)], self.steps)
            outer = torch.optim.SGD(
                learner.model.parameters(), self.outer_rate, 1 - self.outer_damping, nesterov=True
            )
            manager = torchft.Manager(
                torchft.ProcessGroupGloo(timeout=timedelta(seconds=120)),
                load_state_dict=None,
                state_dict=None,
                min_replica_size=WORKERS,
                use_async_quorum=False,
                rank=0,
                world_size=1,
                store_addr=host.address,
                store_port=store.port,
                lighthouse_addr=f"http://{lighthouse}",
                replica_id=str(rank),
                hostname=host.address,
                init_sync=False,
            )
            with Rounds(
                manager,
                [learner.model],
                learner.optimizer,
                outer,
                self.local_steps,
                pin_memory=False,
                fragment_sync_delay=self.overlap,
                fragment_update_alpha=min(self.kept, 1),
            ):
                for step in range(self.steps):
                    learner.step(step)
            if manager.current_step() != self.steps // self.local_steps:
                raise RuntimeError("torchft has discarded a round")
            result = score(learner.model, text) if server else {}
            manager.shutdown(wait=False)
            return {**result, "bytes": sum(host.traffic()) / self.steps}

        with hosts(WORKERS, single_segments=False) as made:
            return in_workers(WORKERS, work)[0]


@dataclass(frozen=True)
class SparseLoCo:
    """After Sarfi et al. (2025): the largest entries of a decaying residual, as 2-bit values.

    One process computes what the four workers would, and the traffic is calculated.
    """

    rate: float
    outer_rate: float
    decay: float  # the part of the residual that is dropped in each round
    steps: int = STEPS
    local_steps: int = 16
    entries: int = 288  # of each chunk, which takes a little over twice Weir's traffic

    CHUNK = 4096

    def train(self, text: Text, seed: int) -> Result:
        learners = [
            Learner(seed, self.rate, [text.batches(seed, i)], self.steps) for i in range(WORKERS)
        ]
        weights = parameters_to_vector(learners[0].model.parameters()).detach()
        residuals = torch.zeros(WORKERS, math.ceil(len(weights) / self.CHUNK), self.CHUNK)
        for first in range(0, self.steps, self.local_steps):
            residuals *= 1 - self.decay
            for learner, residual in zip(learners, residuals.flatten(1), strict=True):
                for step in range(first, first + self.local_steps):
                    learner.step(step)
                reached = parameters_to_vector(learner.model.parameters()).detach()
                residual[: len(weights)] += reached - weights
            sent = self._take_largest(residuals)
            weights.add_(sent.mean(0).flatten()[: len(weights)], alpha=self.outer_rate)
            for learner in learners:
                vector_to_parameters(weights.clone(), learner.model.parameters())
        # Each worker sends one message, and receives the other three. Positions are Rice-coded.
        gaps = self.CHUNK - self.entries
        bits = min(self.entries * (low + 3) + (gaps >> low) for low in range(12)) + 32
        traffic = WORKERS * residuals.shape[1] * bits / 8 / self.local_steps
        return {**score(learners[0].model, text), "bytes": traffic}

    def _take_largest(self, residuals: torch.Tensor) -> torch.Tensor:
        magnitudes, places = residuals.abs().topk(self.entries)
        levels = magnitudes.unflatten(2, (2, -1)).mean(3).repeat_interleave(self.entries // 2, 2)
        values = residuals.gather(2, places).sign() * levels
        sent = torch.zeros_like(residuals).scatter_(2, places, values)
        residuals -= sent
        return sent
