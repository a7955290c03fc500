"""Identifies the frozen tensors that a job leaves out, so that workers can compare them."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from weir import _core
from weir._errors import JobError
from weir.torch._structure import Place

_CHUNK_BYTES = 1 << 24  # the most that is copied from a GPU at a time


def _plain_parts(value: Any) -> Iterator[torch.Tensor]:
    """Yields ordinary tensors that together hold all of a value's data."""
    if isinstance(value, tuple | list):
        for item in value:
            yield from _plain_parts(item)
    elif not isinstance(value, torch.Tensor) or value.is_meta:
        return
    elif hasattr(value, "__tensor_flatten__"):  # a subclass that wraps others, as torchao's do
        yield from _plain_parts([getattr(value, name) for name in value.__tensor_flatten__()[0]])
    elif value.is_quantized:
        yield value.dequantize()
    elif value.layout != torch.strided:
        yield value.detach().to_dense()
    else:
        yield value.detach().as_subclass(torch.Tensor)


def digest(value: Any) -> str:
    """Returns a tensor's shape, type and checksum, which do not depend on its device."""
    checksums = hashlib.sha256()
    for part in _plain_parts(value):
        for chunk in part.contiguous().view(-1).view(torch.uint8).split(_CHUNK_BYTES):
            host = chunk.cpu()
            checksums.update(_core.checksum(host.data_ptr(), host.numel()).to_bytes(8, "little"))
    form = f"{list(value.shape)} {value.dtype} " if isinstance(value, torch.Tensor) else ""
    return f"{form}with checksum {checksums.hexdigest()[:16]}".replace("torch.", "")


def is_constant_extra(name: str, frozen: Mapping[str, object]) -> bool:
    """Whether an entry of a `state_dict` that is no parameter belongs to a quantised weight."""
    parts = name.split(".")
    return "_packed_params" in parts or any(
        ".".join(parts[:count]) in frozen for count in range(1, len(parts))
    )


class Frozen:
    """The parameters that a job leaves out. `digests` has them by name."""

    def __init__(self, places: Sequence[Place], others: Mapping[str, object]) -> None:
        self._places = places
        self.digests = {place.name: digest(place.tensor()) for place in places}
        self.digests |= {
            name: digest(value)
            for name, value in others.items()
            if is_constant_extra(name, self.digests)
        }
        self._writes = [self._count_writes(place.tensor()) for place in places]

    @staticmethod
    def _count_writes(tensor: torch.Tensor) -> tuple[int, int]:
        return id(tensor), 0 if tensor.is_inference() else tensor._version

    def check(self) -> None:
        """Raises JobError if the script has unfrozen one or changed its values."""
        advice = "but include_frozen=False left it out of the job"
        for index, place in enumerate(self._places):
            tensor = place.tensor()
            if tensor.requires_grad:
                raise JobError(
                    f"{place.name} has been unfrozen, {advice}; unfreeze it before wrapping the "
                    "optimizer, or use include_frozen=True"
                )
            if (writes := self._count_writes(tensor)) == self._writes[index]:
                continue
            if digest(tensor) != self.digests[place.name]:
                raise JobError(
                    f"{place.name} has changed, {advice}; change it before wrapping the optimizer "
                    "or after close(), or use include_frozen=True"
                )
            self._writes[index] = writes
