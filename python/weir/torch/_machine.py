"""Makes the processes that torchrun starts on one machine a single worker.

DDP gives them all the same gradient, so they all take the same step. The first process holds the
session. After each request it sends the others its answer and the sparse messages of the exchange,
from which they compute the same weights.
"""

import os
from collections import defaultdict
from datetime import timedelta
from statistics import fmean
from typing import Any

import torch.distributed as dist

from weir import _core
from weir._errors import Error, JobError
from weir._options import Options
from weir.torch._notes import Notes

# The job's own deadlines bound every wait of the first process, and a process that dies closes its
# sockets. This limit only has to be longer than any of those.
_TIMEOUT = timedelta(days=7)

_PROPERTIES = (
    *("rank", "world_size", "is_leader", "share", "slot", "steps", "samples_done"),
    *("samples_wanted", "run_id", "loaded_checkpoint", "final_checkpoint", "periodic_checkpoint"),
    *("metrics", "finishing", "over", "blocks", "rewound", "optimizer_resets", "uncounted_steps"),
)


def count_processes(options: Options) -> int:
    """Returns the number of processes in this worker, which is 1 unless it runs torchrun."""
    under_torchrun = options.launched and "TORCHELASTIC_RUN_ID" in os.environ
    return int(os.environ["WORLD_SIZE"]) if under_torchrun and not options.inside_torchrun else 1


class Machine:
    """The processes of one worker. `index` is this one's, and the first has index 0."""

    def __init__(self, size: int) -> None:
        self.size = size
        self.index = 0
        if size == 1:
            return
        if not dist.is_initialized():
            raise JobError(
                f"torchrun has started {size} processes as one worker; call init_process_group and "
                "wrap the model in DistributedDataParallel before wrapping the optimizer"
            )
        _core.die_with_parent()  # torchrun cannot end its processes if it is killed
        self.index = dist.get_rank()
        self._group: Any = dist.new_group(backend="gloo", timeout=_TIMEOUT)

    def from_first(self, value: Any) -> Any:
        """Returns the first process's value. Every process must call it."""
        box = [value]
        if self.size > 1:
            dist.broadcast_object_list(box, 0, self._group)
        return box[0]

    def from_all(self, value: Any) -> list[Any]:
        """Returns every process's value. Every process must call it."""
        values = [value] * self.size
        if self.size > 1:
            dist.all_gather_object(values, value, self._group)
        return values

    def own_rows(self, rows: list[int]) -> list[int]:
        """Returns this process's part of the worker's batch. No process may be left without one."""
        return rows[self.index :: self.size] or [rows[self.index % len(rows)]]


def _mean_of_logged(notes: list[Notes]) -> dict[str, float]:
    values = defaultdict(list)
    for each in notes:
        for name, value in each.logged.items():
            values[name].append(value)
    return {name: fmean(each) for name, each in values.items()}


class MachineSession:
    """Stands for `_core.Session` in every process of a worker that has several.

    All processes must make the same calls of `join`, `step`, `try_fetch`, `fetch` and `close`. A
    call of `finish` in any of them takes effect with the next of those.
    """

    def __init__(self, machine: Machine, options: Options, model: object) -> None:
        self._machine = machine
        self._first = machine.index == 0
        self._own: Any = (_core.Session if self._first else _core.Follower)(options, model)
        self._reason: str | None = None
        self._batch: tuple[int, int] | None = None
        self.over = False

    def __getattr__(self, name: str) -> Any:
        if self._first or name in ("use_stream", "copy_replica"):
            return getattr(self._own, name)
        return lambda *_: None  # the remaining requests concern only the first process

    def _request(self, name: str, *arguments: Any) -> Any:
        notes = arguments[-1] if arguments and isinstance(arguments[-1], Notes) else Notes()
        heard = self._machine.from_all((name, self._reason, Notes(notes.logged)))
        self._reason = None
        if len(names := sorted({each[0] for each in heard})) > 1:
            raise Error(f"this worker's processes are at different requests: {', '.join(names)}")
        notes.logged = _mean_of_logged([each[2] for each in heard])
        answer = None
        if self._first:
            for reason in [each[1] for each in heard if each[1] is not None]:
                self._own.finish(reason)
            answer = self._serve(name, arguments)
        result, properties, self._batch, journal = self._machine.from_first(answer)
        vars(self).update(properties)
        if isinstance(result, Error):
            raise result
        if name == "try_fetch":
            return result
        if journal is None:
            self._copy_arrays()
        elif not self._first:
            self._own.repeat(*journal)
        return result

    def _serve(self, name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        try:
            result = getattr(self._own, name)(*arguments)
        except Error as error:
            result = error
        names = (*_PROPERTIES, "shared_state") if name == "join" else _PROPERTIES
        properties = {each: getattr(self._own, each) for each in names}
        journal = None if name == "try_fetch" else self._own.take_journal()
        return result, properties, self._own.batch(), journal

    def _copy_arrays(self) -> None:
        """Sends the whole model, which is needed at the start and after a failure."""
        for block in range(self.blocks):
            arrays = self._machine.from_first(self.read_block(block))
            if not self._first:
                self._own.write_block(block, arrays)

    def join(self) -> None:
        self._request("join")

    def step(self, taken: bool, used: list[tuple[int, int]], notes: Notes) -> None:
        self._request("step", taken, used, notes)

    def try_fetch(self, holds_batches: bool) -> bool:
        return bool(self._request("try_fetch", holds_batches))

    def fetch(self) -> None:
        self._request("fetch")

    def close(self, notes: Notes) -> None:
        self._request("close", notes)

    def batch(self) -> tuple[int, int] | None:
        return self._batch

    def finish(self, reason: str) -> None:
        self._reason = reason

    def leave(self, reason: str) -> None:
        if self._first:
            self._own.leave(reason)
        self.over = True
