"""Collects what a script tells the coordinator with a push."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import torch

from weir import _core


@dataclass
class Notes:
    """common/protocol/script_messages.h describes these as ScriptNotes."""

    logged: dict[str, float] = field(default_factory=dict)
    state: str = ""
    signature: list[float] = field(default_factory=list)


class LoggedValues:
    """The values that a script has logged since its last push."""

    def __init__(self) -> None:
        self.names: set[str] = set()  # of all values so far
        self._sums: dict[str, tuple[float | torch.Tensor, int]] = {}

    def add(self, values: Mapping[str, object]) -> None:
        for name, value in values.items():
            number: float | torch.Tensor
            if isinstance(value, torch.Tensor) and value.numel() == 1 and not value.is_complex():
                number = value.detach().reshape(()).float()
            elif isinstance(value, numbers.Real):
                number = float(value)
            else:
                found = list(value.shape) if isinstance(value, torch.Tensor) else type(value)
                raise TypeError(f"{name} must be a number or a one-element tensor, not {found}")
            if not self.has_room_for(name):
                raise ValueError(
                    f"cannot log {name[:200]!r}: a job keeps {_core.MAX_LOGGED_NAMES} names, each "
                    f"of 1 to {_core.MAX_LOGGED_NAME_BYTES} bytes"
                )
            self.names.add(name)
            total, count = self._sums.get(name, (0.0, 0))
            self._sums[name] = total + number, count + 1

    def has_room_for(self, name: str) -> bool:
        fits = 0 < len(name.encode()) <= _core.MAX_LOGGED_NAME_BYTES
        return name in self.names or (fits and len(self.names) < _core.MAX_LOGGED_NAMES)

    def take_means(self) -> dict[str, float]:
        sums, self._sums = self._sums, {}
        return {name: float(total) / count for name, (total, count) in sums.items()}


def signature_of(parameters: Sequence[torch.Tensor]) -> list[float]:
    """Returns the norms of a few gradients, or nothing if they are all zero."""
    gradients = [each.grad for each in parameters if each.grad is not None]
    dense = [gradient for gradient in gradients if not gradient.is_sparse]
    norms = [
        float(torch.linalg.vector_norm(each, dtype=torch.float32 if each.itemsize < 4 else None))
        for each in dense[-_core.MAX_SIGNATURE_SIZE :]
    ]
    return norms if any(norms) else []
