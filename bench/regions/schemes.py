"""Simulates four workers in one process: dense, under Weir, and with two kinds of local steps."""

import math
from collections import deque
from dataclasses import dataclass
from itertools import accumulate

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from bench.regions.text_task import Text, Transformer, schedule

WORKERS = 4
LOCAL_STEPS = 16
SMALL_TENSOR = 8192  # as in common/params/blocks/budget.cc


class Run:
    """A model whose weights are one vector, and each worker's batches and Adam state."""

    def __init__(self, text: Text, width: int, steps: int, seed: int) -> None:
        torch.manual_seed(seed)
        self.model = Transformer(width)
        self.steps = steps
        self._parameters = list(self.model.parameters())
        self.sizes = [each.numel() for each in self._parameters]
        self.weights = torch.cat([each.detach().flatten() for each in self._parameters])
        for parameter, part in zip(self._parameters, self.weights.split(self.sizes), strict=True):
            parameter.data = part.view_as(parameter)
        self.batches = [text.batches(seed, worker) for worker in range(WORKERS)]
        self._moments = torch.zeros(WORKERS, 2, len(self.weights))

    def zeros(self, rows: int) -> Tensor:
        return torch.zeros(rows, len(self.weights))

    def step(
        self, worker: int, step: int, target: Tensor, rate: float, beta: float, decay: float = 0
    ) -> None:
        """Takes the gradient at `weights`, and adds Adam's change to `target`, which first decays.

        Worker -1 trains on the batches of all workers together.
        """
        batch = torch.cat(
            [next(each) for each in (self.batches if worker < 0 else [self.batches[worker]])]
        )
        parts = torch.autograd.grad(self.model(batch), self._parameters)
        gradient = torch.cat([part.flatten() for part in parts])
        first, second = self._moments[worker]
        rate *= schedule(step, self.steps)
        adamw(
            [target],
            [gradient],
            [first],
            [second],
            [],
            [torch.tensor(float(step))],
            fused=True,
            amsgrad=False,
            beta1=beta,
            beta2=0.99,
            lr=rate,
            weight_decay=decay / rate,
            eps=1e-8,
            maximize=False,
        )


def sparse_bytes(size: int, entries: int, value_bits: int = 1) -> float:
    """The size of Rice-coded positions with their values, and a header."""
    bits = min(entries * (low + 1 + value_bits) + ((size - entries) >> low) for low in range(19))
    return 7 + bits / 8


@dataclass(frozen=True)
class Dense:
    rate: float
    beta: float = 0.5

    def train(self, run: Run) -> float:
        """Trains, and returns the bytes that one worker sends and receives for each step."""
        for step in range(run.steps):
            run.step(-1, step, run.weights, self.rate, self.beta)
        return 8.0 * len(run.weights)


@dataclass(frozen=True)
class Weir:
    """Weir at ratio 1,000, with updates `late` steps late. The last two members are not in Weir."""

    rate: float
    late: int = 0
    beta: float = 0.5
    decay: float = 0  # the part of each residual that is dropped in a step
    predict: float = 0  # gradients are taken this many mean updates ahead

    @staticmethod
    def _entries(sizes: list[int]) -> list[int]:
        small = {size: math.ceil(0.02 * size) for size in sizes if size <= SMALL_TENSOR}
        left = 4e-3 * sum(sizes) - sum(
            sparse_bytes(size, small[size]) for size in sizes if size in small
        )
        each = left / sum(size for size in sizes if size not in small)
        return [
            small.get(size)
            or max(k for k in range(size // 100) if sparse_bytes(size, k) <= each * size)
            for size in sizes
        ]

    @staticmethod
    def _take_largest(
        residuals: Tensor, sizes: list[int], entries: list[int]
    ) -> tuple[Tensor, Tensor]:
        """Takes each tensor's largest entries out of each row. Returns their places and values."""
        places, values = [], []
        for part, start, count in zip(
            residuals.abs().split(sizes, 1), accumulate([0, *sizes]), entries, strict=False
        ):
            largest, found = part.topk(count, sorted=False)
            places.append(found + start)
            values.append(residuals.gather(1, places[-1]).sign() * largest.mean(1, keepdim=True))
        taken = torch.cat(places, 1), torch.cat(values, 1)
        residuals.scatter_add_(1, taken[0], -taken[1])
        return taken

    def train(self, run: Run) -> float:
        entries = self._entries(run.sizes)
        replica, mean_update = run.weights.clone(), run.zeros(1)[0]
        residuals, in_flight, shard = run.zeros(WORKERS), run.zeros(WORKERS), run.zeros(1)
        on_the_way: deque[tuple[Tensor, Tensor, Tensor, Tensor]] = deque()
        for step in range(run.steps + self.late):
            if step < run.steps:
                ahead = replica.add(mean_update, alpha=self.predict)
                for worker, residual in enumerate(residuals):
                    torch.add(ahead, residual, out=run.weights).add_(in_flight[worker])
                    run.step(worker, step, residual, self.rate / WORKERS, self.beta, self.decay)
                places, values = self._take_largest(residuals, run.sizes, entries)
                in_flight.scatter_add_(1, places, values)
                shard.mul_(1 - self.decay)[0].index_add_(0, places.flatten(), values.flatten())
                on_the_way.append((places, values, *self._take_largest(shard, run.sizes, entries)))
            if step >= self.late:
                places, values, (updated,), (update,) = on_the_way.popleft()
                in_flight.scatter_add_(1, places, -values)
                replica.index_add_(0, updated, update)
                mean_update.mul_(0.97).index_add_(0, updated, update, alpha=0.03)
        run.weights.copy_(replica)
        return 2 * sum(map(sparse_bytes, run.sizes, entries))


def local_changes(run: Run, first_step: int, rate: float, beta: float) -> Tensor:
    """Returns what a round of local steps changes on each worker, and restores `weights`."""
    start, changes = run.weights.clone(), run.zeros(WORKERS)
    for worker, change in enumerate(changes):
        for step in range(first_step, min(first_step + LOCAL_STEPS, run.steps)):
            run.step(worker, step, run.weights, rate, beta)
        torch.sub(run.weights, start, out=change)
        run.weights.copy_(start)
    return changes


@dataclass(frozen=True)
class DiLoCo:
    """After Douillard et al. (2023): Nesterov momentum on the mean of the workers' changes."""

    rate: float
    outer_rate: float
    outer_momentum: float
    beta: float = 0.5

    def train(self, run: Run) -> float:
        momentum = run.zeros(1)[0]
        for step in range(0, run.steps, LOCAL_STEPS):
            change = local_changes(run, step, self.rate, self.beta).mean(0)
            momentum.mul_(self.outer_momentum).add_(change)
            run.weights.add_(change + self.outer_momentum * momentum, alpha=self.outer_rate)
        return 8 * len(run.weights) / LOCAL_STEPS


@dataclass(frozen=True)
class SparseLoCo:
    """After Sarfi et al. (2025): the largest entries of a decaying residual, as 2-bit values."""

    rate: float
    outer_rate: float
    keep: float = 0.95  # of the residual, in each round
    beta: float = 0.5
    entries: int = 256  # of each chunk of 4,096 weights

    def train(self, run: Run) -> float:
        size, chunk = len(run.weights), 4096
        residuals = torch.zeros(WORKERS, math.ceil(size / chunk), chunk)
        for step in range(0, run.steps, LOCAL_STEPS):
            residuals.mul_(self.keep).flatten(1)[:, :size] += local_changes(
                run, step, self.rate, self.beta
            )
            magnitudes, places = residuals.abs().topk(self.entries)
            levels = (
                magnitudes.unflatten(2, (2, -1)).mean(3).repeat_interleave(self.entries // 2, 2)
            )
            sent = torch.zeros_like(residuals).scatter_(
                2, places, residuals.gather(2, places).sign() * levels
            )
            residuals -= sent
            run.weights.add_(sent.mean(0).flatten()[:size], alpha=self.outer_rate)
        # Each worker sends one message, and receives those of the other three.
        return WORKERS * size / chunk * sparse_bytes(chunk, self.entries, 2) / LOCAL_STEPS
