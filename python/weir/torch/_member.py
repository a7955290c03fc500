"""Joins a process to a job, and leaves the job when the process exits or is told to stop."""

import atexit
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import ClassVar

import torch

import weir
from weir import _core
from weir._errors import JobEnded, JobError
from weir._options import Options
from weir.torch._weights import Weights


class Member:
    """Owns one worker's session, and the SIGTERM and exit handlers that make it leave the job.

    Hold `lock` during a request to the session.
    """

    _live: ClassVar[set["Member"]] = set()

    def __init__(self, weights: Weights, options: Options) -> None:
        self._refuse_second(weights, options)
        self.weights = weights
        self.lock = threading.RLock()
        self.showing_replica = False
        self.closed = False
        self.on_stop: Callable[[], None] = lambda: None
        self._process = os.getpid()
        self._told_to_leave = False
        self._gpu = weights.device.index if weights.device.type == "cuda" else None
        libraries = str(Path(weir.__file__).parent / "lib")
        with self._on_device():
            threads = torch.get_num_threads()
            self.session = _core.Session(
                options, weights.entries, self._gpu, self._stream(), threads, libraries
            )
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
    def handing_over(self) -> Iterator[_core.Session]:
        """Yields the session, which may read and change the model's weights within the block."""
        with self.lock, self._on_device():
            self.weights.gather()
            self.session.use_stream(self._stream())
            try:
                yield self.session
            finally:
                self.weights.scatter()
                if self.session.over:
                    self._remove_handlers()

    def check_training(self, what: str) -> None:
        if self.closed:
            raise RuntimeError(f"{what} after close()")
        if self.showing_replica:
            raise RuntimeError(f"{what} inside job_weights()")

    def end_if_over(self) -> None:
        """Raises JobEnded if the session is over. Call after a request that did not fail."""
        if self.session.over:
            self.on_stop()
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
        else:
            self.leave("its script has ended without close()")


def leave_reason(error: BaseException) -> str:
    """Returns the reason to give for leaving the job after this exception."""
    return f"its script raised {type(error).__name__}: {error}"[:500].removesuffix(": ")
