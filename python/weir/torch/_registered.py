"""Captures and restores the state of the objects that a script has registered."""

import base64
import io
import pickle
import warnings
import zlib
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypedDict

import torch
from torch.optim.lr_scheduler import LRScheduler

from weir import _core

# An object whose tensors and numbers take more than this is kept only on its worker's disk.
_SMALL_BYTES = 16 << 10
# The state that goes to the coordinator adds at most about this much to each step's push.
_BYTES_PER_STEP = 2048

LOAD_ERRORS = (OSError, RuntimeError, ValueError, EOFError, pickle.UnpicklingError, zlib.error)


class Stateful(Protocol):
    def state_dict(self) -> Any: ...
    def load_state_dict(self, state: Any, /) -> Any: ...


class Snapshot(TypedDict):
    step: int  # the job's steps when it was taken
    position: int  # at which the sampler's pass had begun
    states: dict[str, Any]
    per_step: list[str]  # the schedulers that the script advances after each step


def _size_of(value: Any) -> int:
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, Mapping):
        return _size_of(list(value.values()))
    if isinstance(value, list | tuple):
        return sum(map(_size_of, value))
    return len(value) if isinstance(value, str | bytes) else 8


def _encode(snapshot: Snapshot) -> str:
    torch.save(snapshot, file := io.BytesIO())
    return base64.b64encode(zlib.compress(file.getvalue(), 1)).decode()


def decode(text: str) -> Snapshot | None:
    """Reads another worker's snapshot. It accepts only tensors and plain values, and no code."""
    if not text:
        return None
    try:
        file = io.BytesIO(zlib.decompress(base64.b64decode(text)))
        snapshot: Snapshot = torch.load(file, map_location="cpu", weights_only=True)
    except LOAD_ERRORS as error:
        _core.log(True, f"the job's registered state cannot be loaded: {error}")
        return None
    return snapshot


@contextmanager
def out_of_turn() -> Iterator[None]:
    """Hides PyTorch's warning about a scheduler that steps before its optimizer has."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "(Detected call of|Seems like) .*step", UserWarning)
        yield


class Registered:
    """The registered objects. `saved` has the snapshots to restore them from, the best first."""

    def __init__(self, saved: Sequence[Snapshot]) -> None:
        self.objects: dict[str, Stateful] = {}
        self._saved = saved
        self._large: set[str] = set()
        self._counts: dict[str, deque[int]] = defaultdict(lambda: deque(maxlen=3))
        self._per_step: set[str] = set()
        self._next_sharing = 0

    def add(self, name: str, stateful: Stateful, step: int) -> None:
        if not all(hasattr(stateful, each) for each in ("state_dict", "load_state_dict")):
            raise TypeError(f"{name} has no state_dict and load_state_dict")
        self.objects[name] = stateful
        self._restore(name, step)

    def _snapshot_of(self, name: str, step: int) -> Snapshot | None:
        """Returns the latest snapshot that is not ahead of the job, or else any."""
        holding = [each for each in self._saved if name in each["states"]]
        return max(holding, key=lambda each: (each["step"] <= step, each["step"]), default=None)

    def _restore(self, name: str, step: int) -> None:
        if (snapshot := self._snapshot_of(name, step)) is None:
            return
        stateful = self.objects[name]
        stateful.load_state_dict(snapshot["states"][name])
        if not isinstance(stateful, LRScheduler):
            return
        # Many schedulers compute the next rate from the optimizer's present one.
        for group, rate in zip(
            stateful.optimizer.param_groups, stateful.get_last_lr(), strict=False
        ):
            group["lr"] = group["lr"].fill_(rate) if torch.is_tensor(group["lr"]) else rate
        if name in snapshot["per_step"]:
            self._per_step.add(name)
            with out_of_turn():
                for _ in range(step - snapshot["step"]):
                    stateful.step()

    def begin_pass(self, position: int, step: int) -> None:
        """Restores the objects again when the script reaches the pass in which they were saved.

        A script that loops over epochs has by then run through the finished ones, without batches,
        and may have advanced its objects after each.
        """
        for name in self.objects:
            snapshot = self._snapshot_of(name, step)
            if snapshot is not None and snapshot["position"] == position > 0:
                self._restore(name, step)

    def begin_step(self) -> None:
        self._saved = []
        for name, stateful in self.objects.items():
            if not isinstance(stateful, LRScheduler):
                continue
            (counts := self._counts[name]).append(stateful.last_epoch)
            if len(counts) > 1 and counts[-1] - counts[0] == len(counts) - 1:
                self._per_step.add(name)
            elif len(counts) > 1:
                self._per_step.discard(name)

    def capture(self, step: int, position: int, *, small: bool = False) -> Snapshot:
        states = {}
        for name, stateful in self.objects.items():
            if small and name in self._large:
                continue
            states[name] = stateful.state_dict()
            if small and _size_of(states[name]) > _SMALL_BYTES:
                self._large.add(name)
                del states[name]
        return Snapshot(step=step, position=position, states=states, per_step=[*self._per_step])

    def share(self, step: int, position: int, *, now: bool = False) -> str:
        """Returns the small objects' state for the coordinator, or "" if none is due."""
        self._next_sharing -= 1
        if len(self._large) == len(self.objects) or (self._next_sharing > 0 and not now):
            return ""
        text = _encode(self.capture(step, position, small=True))
        self._next_sharing = len(text) // _BYTES_PER_STEP
        if len(text) <= _core.MAX_STATE_BYTES:
            return text
        self._large.update(self.objects)
        _core.log(True, "the registered state is too large to share, so only its worker saves it")
        return ""
