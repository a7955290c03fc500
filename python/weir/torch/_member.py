"""Joins a process to a job, and leaves the job when the process exits or is told to stop."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from types import FrameType
from typing import ClassVar, cast

import torch

from weir import _core
from weir._errors import JobEnded, JobError
from weir._options import Options
from weir.torch._device import LIBRARIES
from weir.torch._embedding import Table
from weir.torch._finite import all_finite
from weir.torch._machine import Machine, MachineSession
from weir.torch._weights import Entry, Weights


@dataclass
class TableEntry:
    """One table of the manifest."""

    name: str
    width: int
    optimizer: str
    init_std: float
    min_count: int
    max_rows: int


@dataclass
class Model:
    """What the client needs to know of a script's model."""

    tensors: list[Entry]
    frozen: dict[str, str]
    gpu: int | None
    stream: int
    threads: int
    libraries: str = LIBRARIES
    tables: list[TableEntry] = field(default_factory=list)


class Member:
    """Owns one worker's session, and the SIGTERM and exit handlers that make it leave the job.

    Hold `lock` during a request to the session.
    """

    _live: ClassVar[set["Member"]] = set()

    def __init__(
        self, weights: Weights, options: Options, machine: Machine, tables: dict[str, Table]
    ) -> None:
        self._refuse_second(weights, options)
        self.weights = weights
        self.machine = machine
        self.lock = threading.RLock()
        self.showing_replica = False
        self._replica_has_moved = False
        self.closed = False
        self.after_request: Callable[[], None] = lambda: None
        # What to do if the script ends, without an exception, before it has closed.
        self.on_script_end: Callable[[], None] | None = None
        self._process = os.getpid()
        self._told_to_leave = False
        self._gpu = weights.device.index if weights.device.type == "cuda" else None
        with self._on_device():
            place = self._gpu, self._stream(), torch.get_num_threads()
            model = Model(weights.entries, weights.frozen.digests, *place)
            model.tables = [
                TableEntry(
                    name,
                    each.embedding_dim,
                    each.optimizer,
                    each.init_std,
                    each.min_count,
                    each.max_rows or 0,
                )
                for name, each in tables.items()
            ]
            if machine.size == 1:
                self.session = _core.Session(options, model)
            else:
                self.session = cast(_core.Session, MachineSession(machine, options, model))
        atexit.register(self._on_exit)
        self._live.add(self)
        if self._may_set_handler(signal.SIG_DFL):
            signal.signal(signal.SIGTERM, self._on_sigterm)

    def _refuse_second(self, weights: Weights, options: Options) -> None:
        """Refuses a second optimizer for the same tensors, or in a process that Weir started.

        Threads may otherwise be separate workers, but a launcher expects one worker per process.
        """
        tensors = {id(entry.place.tensor()) for entry in weights.entries}
        for other in list(self._live):
            shared = any(id(entry.place.tensor()) in tensors for entry in other.weights.entries)
            if shared or options.launched:
                raise JobError(
                    "this script has a DistributedOptimizer already; of several optimizers, wrap "
                    "only the one that steps last, with a module that holds every network"
                )

    def _on_device(self) -> torch.cuda.device | nullcontext[None]:
        return nullcontext() if self._gpu is None else torch.cuda.device(self._gpu)

    def _stream(self) -> int:
        return 0 if self._gpu is None else int(torch.cuda.current_stream(self._gpu).cuda_stream)

    @contextmanager
    def handing_over(self, *, copying: bool = True) -> Iterator[_core.Session]:
        """Yields the session, which may read and change the model's weights within the block.

        Without `copying`, tensors that are not their own mirrors are neither read nor changed.
        """
        with self.lock, self._on_device():
            if copying:
                self.weights.gather()
            self.session.use_stream(self._stream())
            try:
                yield self.session
            finally:
                if copying:
                    self.weights.scatter()
                if self.session.over:
                    self._remove_handlers()

    @contextmanager
    def unlocked(self) -> Iterator[None]:
        """Gives up `lock`, which the caller holds, for the block."""
        self.lock.release()
        try:
            yield
        finally:
            self.lock.acquire()

    @contextmanager
    def replica_in_place(self) -> Iterator[None]:
        """Shows the replica in the model, and rebuilds the local weights afterwards."""
        keep_changes = all_finite(self.weights.buffers())
        with self.handing_over() as session:
            session.show_replica(keep_changes)
        try:
            yield
        finally:
            with self.handing_over() as session:
                if self._replica_has_moved:
                    self._replica_has_moved = False
                    session.show_replica(False)
                session.hide_replica()
            self.weights.note_step()

    @contextmanager
    def keeping_shown_replica(self) -> Iterator[None]:
        """Inside replica_in_place, keeps the model as it is while the block applies updates."""
        if not self.showing_replica:
            yield
            return
        self._replica_has_moved = True
        with self.weights.restored_afterwards():
            yield

    @contextmanager
    def replica_over_copy(self) -> Iterator[None]:
        """Shows the replica in the model, and restores the local weights from a copy afterwards."""
        with self.weights.restored_afterwards():
            with self.handing_over() as session:
                session.copy_replica()
            yield

    def check_training(self, what: str) -> None:
        if self.closed:
            raise RuntimeError(f"{what} after close()")
        if self.showing_replica:
            raise RuntimeError(f"{what} inside job_weights()")

    def end_if_over(self) -> None:
        """Raises JobEnded if the session is over. Call after a request that did not fail."""
        self.after_request()
        if self.session.over:
            raise JobEnded(0)

    def leave(self, reason: str) -> None:
        with self._on_device():
            self.session.leave(reason)
        self._remove_handlers()

    @staticmethod
    def _may_set_handler(present: object) -> bool:
        in_main = threading.current_thread() is threading.main_thread()
        return in_main and signal.getsignal(signal.SIGTERM) == present

    def _remove_handlers(self) -> None:
        atexit.unregister(self._on_exit)
        self._live.discard(self)
        if self._may_set_handler(self._on_sigterm):
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    def _on_sigterm(self, number: int, _frame: FrameType | None) -> None:
        if os.getpid() != self._process:
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if not self._told_to_leave:
            self._told_to_leave = True
            raise SystemExit(os.EX_TEMPFAIL)

    def _on_exit(self) -> None:
        # If another thread keeps the lock, it is inside the session. The worker then sends no
        # reason, and the job only sees its process end.
        if os.getpid() != self._process or not self.lock.acquire(timeout=1):
            return
        if error := getattr(sys, "last_value", None):
            self.leave(leave_reason(error))
        elif self._told_to_leave:
            self.leave("told to leave before the job finished")
        elif self.on_script_end is not None:
            self.on_script_end()
        else:
            self.leave("its script has ended without close()")


def leave_reason(error: BaseException) -> str:
    """Returns the reason to give for leaving the job after this exception."""
    return f"its script raised {type(error).__name__}: {error}"[:500].removesuffix(": ")
