"""Shares a framework's training DataLoader out among a job's workers, and follows the job's steps.

A framework plans its schedule, its evaluations and its end as numbers of steps. Workers come and go
and differ in speed, so no worker's own count can serve. Here a step is an amount of data: one batch
for each process of the `cluster.workers` workers that the job plans for, times the batches that are
accumulated. In sync mode without failures, that is every worker's own count.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

from torch.utils.data import (
    BatchSampler,
    DataLoader,
    DistributedSampler,
    IterableDataset,
    RandomSampler,
    SequentialSampler,
)

from weir import _core
from weir._errors import JobError
from weir._options import read_options
from weir.torch._machine import count_processes
from weir.torch._optimizer import DistributedOptimizer
from weir.torch._sampler import Batch

Wrap = Callable[[DataLoader[Any]], Iterable[Any]]


def planned_processes() -> int:
    """Returns the number of processes that the job plans to train with."""
    options = read_options(None)
    return _core.Job(options).workers * count_processes(options)


def _check_sampling(loader: DataLoader[Any]) -> None:
    """Refuses a loader whose samples are not simply the whole dataset, in some order."""
    batches: Any = loader.batch_sampler
    custom = batches if type(batches) is not BatchSampler else batches.sampler
    if type(custom) in (SequentialSampler, DistributedSampler):
        return
    if isinstance(custom, RandomSampler) and not custom.replacement:
        if len(custom) == len(custom.data_source):
            return
    found = "no batch_size" if batches is None else f"its own {type(custom).__name__}"
    raise JobError(
        f"the training DataLoader has {found}, but the job shuffles and shares out the whole "
        "dataset itself; give the loader a batch_size and no sampler, and select or repeat samples "
        "with a Subset"
    )


class JobData:
    """A dataset with a length, whose batches the coordinator assigns.

    Call `attach` before iterating, and `note_used` as each batch is trained on. `wrap` is applied
    to the DataLoader that reads this process's batches.
    """

    def __init__(self, loader: DataLoader[Any], accumulated: int, wrap: Wrap | None = None) -> None:
        _check_sampling(loader)
        batches: Any = loader.batch_sampler
        self.samples = len(loader.dataset)  # type: ignore[arg-type]
        self.batch_size: int = batches.batch_size
        self.accumulated = accumulated
        self.epoch = 0
        self.planned_epochs = 0.0  # for the job's status, if they are known
        self._drop_last: bool = batches.drop_last
        self._round: int = self.batch_size * planned_processes()
        self._held: deque[Batch] = deque()
        self._step = 0
        self._used_before = 0  # the end of the last epoch that was seen to be used up
        if self.batches_per_epoch == 0:
            raise JobError(
                f"the training dataset has {self.samples} samples, too few for a batch of "
                f"{self.batch_size} in each process"
            )
        copied = ("num_workers", "collate_fn", "pin_memory", "timeout", "worker_init_fn")
        copied_too = ("multiprocessing_context", "prefetch_factor", "persistent_workers")
        own: DataLoader[Any] = DataLoader(
            loader.dataset,
            batch_sampler=_Rows(self._rows),
            **{name: getattr(loader, name) for name in copied + copied_too},
        )
        self._loader = wrap(own) if wrap else own

    def attach(self, optimizer: DistributedOptimizer) -> None:
        self._feed = optimizer._feed
        self._session: _core.Session = optimizer._member.session
        self._machine_batch = self.batch_size * optimizer._member.machine.size

    @property
    def batches_per_epoch(self) -> int:
        return (math.floor if self._drop_last else math.ceil)(self.samples / self._round)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.batches_per_epoch / self.accumulated)

    @property
    def _samples_done(self) -> int:
        # The news that an epoch is used up can arrive before the count that shows it.
        return max(self._session.samples_done, self._used_before)

    @property
    def job_epoch(self) -> int:
        """The number of epochs that the job has trained on."""
        return self._samples_done // self.samples

    @property
    def job_step(self) -> int:
        """The job's steps so far. It never falls, and ends an epoch only when all of it is used."""
        rest = self._samples_done % self.samples
        within = min(math.ceil(rest / (self._round * self.accumulated)), self.steps_per_epoch - 1)
        self._step = max(self._step, self.job_epoch * self.steps_per_epoch + within)
        return self._step

    @property
    def finishing(self) -> bool:
        return self._session.finishing

    @property
    def unstepped(self) -> int:
        """The number of batches that were used since the last step."""
        return len(self._feed.used)

    def estimate_accumulated(self) -> int:
        """Returns about how many batches the job's steps so far have accumulated."""
        return round(self._session.samples_done / (max(self._session.steps, 1) * self._round))

    def note_used(self) -> None:
        self._feed.used.append(self._held.popleft())

    def forget_used(self) -> None:
        """Returns the batches that were used since the last step, to be assigned again."""
        while self._feed.used:
            self._held.appendleft(self._feed.used.pop())

    def _fetch(self) -> Batch | None:
        while True:
            with self._feed.member.lock:
                self._feed.member.check_training("the training DataLoader is used")
                batch = self._feed.fetch(bool(self._held))
                if batch is None or not self._drop_last or batch[1] == self._machine_batch:
                    return batch
                self._session.spend(batch)

    def _rows(self) -> Iterator[list[int]]:
        while (batch := self._fetch()) is not None:
            self._held.append(batch)
            yield self._feed.rows(self.samples, batch)

    def has_batches(self) -> bool:
        """Whether `epoch` has another batch for this worker.

        If all are assigned, it waits until the job has used them or has a lost worker's for it.
        """
        # No step may follow these, as when a GradScaler skips the last step of an epoch.
        while self._feed.used:
            self._session.spend(self._feed.used.pop())
        while self._held:
            self._session.put_back(self._held.pop())
        end = (self.epoch + 1) * self.samples
        self._feed.span = end - self.samples, end
        self._feed.request(
            self.samples, self.batch_size, end, round(self.planned_epochs * self.samples)
        )
        if (batch := self._fetch()) is not None:
            self._session.put_back(batch)
        elif not self.finishing:
            self._used_before = end
        return batch is not None

    def seek(self, epoch: int, epochs: float) -> bool:
        """Moves to the first epoch from `epoch` on that has a batch for this worker.

        It goes no further than the last of `epochs`, and returns whether it has found a batch.
        """
        self.epoch = int(max(min(epoch, epochs - 1), 0))
        while not (found := self.has_batches()) and self.epoch + 1 < epochs and not self.finishing:
            self.epoch += 1
        return found

    def batches(self) -> Iterator[Any]:
        """Yields batches of `epoch` until all are assigned. Call it after `has_batches`."""
        return iter(self._loader)


class _Rows:
    """A `batch_sampler` that starts a generator for each iteration."""

    def __init__(self, generate: Callable[[], Iterator[list[int]]]) -> None:
        self._generate = generate

    def __iter__(self) -> Iterator[list[int]]:
        return self._generate()


class JobStream:
    """An IterableDataset. Every process reads all of it, and they take its batches in turn.

    The job does not know which samples are used. A worker that joins or resumes skips as many
    batches as the job's steps account for.
    """

    def __init__(self, loader: Iterable[Any], accumulated: int) -> None:
        self._loader = loader
        self._accumulated = accumulated

    def attach(self, optimizer: DistributedOptimizer) -> None:
        self._optimizer = optimizer
        self._to_skip = optimizer.global_step * self._accumulated * planned_processes()

    @property
    def job_step(self) -> int:
        return self._optimizer.global_step

    def batches(self) -> Iterator[Any]:
        source = iter(self._loader)
        while self._to_skip > 0:
            skipped = sum(1 for _ in islice(source, self._to_skip))
            self._to_skip = self._to_skip - skipped if skipped else 0
            if self._to_skip > 0:
                source = iter(self._loader)
        optimizer, machine = self._optimizer, self._optimizer._member.machine
        while not optimizer.finishing:
            count = optimizer.world_size * machine.size
            if len(group := list(islice(source, count))) < count:
                return
            yield group[optimizer.rank % optimizer.world_size * machine.size + machine.index]


def share_out(loader: object, accumulated: int, wrap: Wrap | None = None) -> JobData | JobStream:
    if not isinstance(loader, DataLoader):
        raise JobError(f"the training data must be a DataLoader, not {type(loader).__name__}")
    if isinstance(loader.dataset, IterableDataset):
        return JobStream(loader, accumulated)
    return JobData(loader, accumulated, wrap)
