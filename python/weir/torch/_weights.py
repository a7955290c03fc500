"""Describes a model's `state_dict` to the client, and copies values between the two."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise

import torch

from weir._errors import JobError
from weir.torch._device import client_device
from weir.torch._finite import all_finite
from weir.torch._frozen import Frozen
from weir.torch._mirrors import BitsMirror, ValueMirror
from weir.torch._structure import Place, Structure, structure_error

# The dtypes have the names that the safetensors format gives them.
# The format has no complex128, so such a tensor is saved with the precision that the job holds.
_INEXACT = {
    torch.float32: "F32",
    torch.bfloat16: "BF16",
    torch.float16: "F16",
    torch.float64: "F64",
    torch.complex64: "C64",
    torch.complex128: "C64",
}
_TYPES = _INEXACT | {
    torch.float8_e4m3fn: "F8_E4M3",
    torch.float8_e5m2: "F8_E5M2",
    torch.int64: "I64",
    torch.int32: "I32",
    torch.int16: "I16",
    torch.int8: "I8",
    torch.uint64: "U64",
    torch.uint32: "U32",
    torch.uint16: "U16",
    torch.uint8: "U8",
    torch.bool: "BOOL",
}

# Exact tensors of up to this size share a mirror, because a model may have a counter in every
# layer.
_SMALL = 1024


@dataclass
class Entry:
    """One tensor of the manifest."""

    place: Place
    name: str
    shape: list[int]
    type: str
    aliases: list[str]
    trained: bool  # it is a parameter whose changes are averaged
    finite: bool  # it holds floating-point numbers, which were finite at the start
    thresholded: bool
    exact: bool
    address: int = 0


def _is_frozen(tensor: torch.Tensor) -> bool:
    return isinstance(tensor, torch.nn.Parameter) and not tensor.requires_grad


def _describe(place: Place, copy_buffers: bool) -> Entry:
    tensor = place.tensor()
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise JobError(f"{place.name} has no values yet; wrap the optimizer once it has")
    parameter = isinstance(tensor, torch.nn.Parameter)
    wraps_others = hasattr(tensor, "__tensor_flatten__")
    if tensor.dtype not in _TYPES or tensor.layout != torch.strided or wraps_others:
        kind = tensor.layout if tensor.dtype in _TYPES else tensor.dtype
        advice = "; include_frozen=False leaves it out" if _is_frozen(tensor) else ""
        name = type(tensor).__name__ if wraps_others else kind
        raise JobError(f"{place.name} is {name}, which Weir cannot hold{advice}")
    finite = tensor.dtype in _INEXACT and all_finite([tensor])
    if parameter and tensor.requires_grad and not finite:
        raise JobError(f"{place.name} is not finite")
    exact = not finite or (not parameter and (copy_buffers or tensor.dtype == torch.float64))
    if exact and tensor.dtype == torch.complex128:
        raise JobError(f"{place.name} is {tensor.dtype}, which Weir cannot copy bit for bit")
    trained = parameter and not exact
    return Entry(
        place,
        place.name,
        list(tensor.shape),
        _TYPES[tensor.dtype],
        place.aliases,
        trained=trained,
        finite=finite and (not exact or tensor.dtype != torch.float64),
        thresholded=trained,
        exact=exact,
    )


def _refuse_overlaps(entries: Iterable[Entry]) -> None:
    """Refuses tensors that overlap in memory, since a change would be pushed once for each."""
    spans = []
    for entry in entries:
        tensor = entry.place.tensor()
        reach = sum((n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True))
        if tensor.numel() == reach + 1:  # strided tensors may interleave without overlapping
            end = tensor.data_ptr() + tensor.numel() * tensor.element_size()
            spans.append((str(tensor.device), tensor.data_ptr(), end, entry.name))
    for (device, _, end, name), (other_device, begin, _, other) in pairwise(sorted(spans)):
        if device == other_device and begin < end:
            raise JobError(f"{name} and {other} share memory in different shapes; tie one tensor")


class Weights:
    """A model's parameters and buffers, with the mirrors through which the client reaches them.

    `left_out` names the entries of the `state_dict` that are neither, and so are not shared.
    """

    def __init__(self, model: torch.nn.Module, *, include_frozen: bool, copy_buffers: bool) -> None:
        self._structure = structure = Structure(model)
        shared: list[Place] = []
        frozen: list[Place] = []
        for place in structure.places:
            left_out = not include_frozen and _is_frozen(place.tensor())
            (frozen if left_out else shared).append(place)
        self.entries = [_describe(place, copy_buffers) for place in shared]
        self.frozen = Frozen(frozen, {} if include_frozen else structure.others)
        self.left_out = [name for name in structure.others if name not in self.frozen.digests]
        _refuse_overlaps(self.entries)
        # Tensors on other devices are copied to this one.
        self.device = client_device(entry.place.tensor().device for entry in self.entries)
        self._mirrors: list[ValueMirror | BitsMirror] = []
        self._value_mirrors: dict[str, ValueMirror] = {}
        self._make_mirrors()
        self._buffers = [each.place for each in self.entries if each.finite and not each.trained]
        self._empty = [each.place for each in self.entries if 0 in each.shape]
        self.note_step()

    def _make_mirrors(self) -> None:
        groups = defaultdict(list)
        for entry in self.entries:
            size = entry.place.tensor().numel()
            if size > 0 and entry.exact:
                groups[entry.type, entry.name if size > _SMALL else ""].append(entry)
            elif size > 0:
                self._mirrors.append(mirror := ValueMirror(entry.place, self.device))
                self._value_mirrors[entry.name] = mirror
                entry.address = mirror.array.data_ptr()
        for group in groups.values():
            self._mirrors.append(bits := BitsMirror([entry.place for entry in group], self.device))
            for entry, array in zip(group, bits.arrays, strict=True):
                entry.address = array.data_ptr()

    def count(self, *, frozen: bool = False) -> int:
        """Returns the number of weights in the shared parameters, or in the frozen ones."""
        tensors = [entry.place.tensor() for entry in self.entries if entry.trained]
        return sum(tensor.numel() for tensor in tensors if not frozen or _is_frozen(tensor))

    def buffers(self) -> list[torch.Tensor]:
        """Returns the floating-point buffers that were finite at the start."""
        return [place.tensor() for place in self._buffers]

    def check(self) -> None:
        """Follows replaced tensors, and raises JobError for a change that the job cannot follow."""
        self._structure.follow()
        self.frozen.check()
        for place in self._empty:
            if place.tensor().numel() > 0:
                raise structure_error(f"{place.name} has changed its shape")

    @property
    def freed(self) -> bool:
        """Whether the script has freed an array, so that the client must not touch the model."""
        return any(mirror.freed for mirror in self._value_mirrors.values())

    def _count_writes(self) -> list[tuple[int, int]]:
        tensors = (entry.place.tensor() for entry in self.entries)
        return [(each.data_ptr(), 0 if each.is_inference() else each._version) for each in tensors]

    def note_step(self) -> None:
        self._writes = self._count_writes()

    def written(self) -> list[bool]:
        """For each entry, whether the script is known to have written to it since note_step.

        PyTorch does not count writes through `.data`.
        """
        return [now != then for now, then in zip(self._count_writes(), self._writes, strict=True)]

    @contextmanager
    def restored_afterwards(self) -> Iterator[None]:
        """Keeps a copy of the arrays on the host, and puts it back in the model after the block."""
        self.gather_written()
        self.gather()
        copies = [mirror.array.to("cpu", copy=True) for mirror in self._mirrors]
        try:
            yield
        finally:
            self.gather()
            for mirror, saved in zip(self._mirrors, copies, strict=True):
                mirror.array.data.copy_(saved)
            self.scatter()

    @torch.no_grad()
    def gather(self) -> None:
        for mirror in self._mirrors:
            mirror.gather()

    @torch.no_grad()
    def gather_written(self, *, every: bool = False) -> None:
        """Gives the arrays exactly the values that the script has written, or all its values.

        The array of a 16-bit tensor otherwise keeps its extra precision.
        """
        for entry, written in zip(self.entries, self.written(), strict=True):
            if (written or every) and entry.name in self._value_mirrors:
                self._value_mirrors[entry.name].gather(exactly=True)

    @torch.no_grad()
    def scatter(self) -> None:
        for mirror in self._mirrors:
            mirror.scatter()
