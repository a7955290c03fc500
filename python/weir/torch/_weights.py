"""Describes a model's `state_dict` to the client, and copies values between the two."""

import math
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import pairwise

import torch

from weir import _core
from weir._errors import JobError
from weir.torch._mirrors import BitsMirror, Place, ValueMirror

# The dtypes have the names that the safetensors format gives them.
_REAL = {torch.float32: "F32", torch.bfloat16: "BF16", torch.float16: "F16", torch.float64: "F64"}
_TYPES = _REAL | {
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
    thresholded: bool
    exact: bool
    aliases: list[str] = field(default_factory=list)
    address: int = 0


def _describe(place: Place) -> Entry:
    tensor = place.tensor()
    if torch.nn.parameter.is_lazy(tensor) or tensor.is_meta:
        raise JobError(f"{place.name} has no values yet; wrap the optimizer once it has")
    if tensor.dtype not in _TYPES or tensor.layout != torch.strided:
        kind = tensor.layout if tensor.dtype in _TYPES else tensor.dtype
        raise JobError(f"{place.name} is {kind}, which Weir cannot hold")
    trained = isinstance(tensor, torch.nn.Parameter) and tensor.dtype in _REAL
    finite = tensor.dtype in _REAL and all_finite([tensor])
    if trained and not finite and tensor.requires_grad:
        raise JobError(f"{place.name} is not finite")
    exact = not finite or (tensor.dtype == torch.float64 and not trained)
    shape = list(tensor.shape)
    return Entry(place, place.name, shape, _TYPES[tensor.dtype], trained and not exact, exact)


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


def _plainly_finite(tensor: torch.Tensor) -> bool:
    """A fast check for simple CPU tensors. False means that the tensor needs the full check.

    On one thread, the client's loop reads memory faster than PyTorch's sum does.
    """
    return (
        type(tensor) is torch.Tensor
        and tensor.is_cpu
        and tensor.dtype == torch.float32
        and tensor.layout == torch.strided
        and tensor.is_contiguous()
        and torch.get_num_threads() == 1
        and math.isfinite(_core.sum_squares(tensor.data_ptr(), tensor.numel()))
    )


def all_finite(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether no tensor has a NaN or an infinity.

    A sum preserves both, so this reads each tensor once and waits once for each device and dtype.
    """
    sums = defaultdict(list)
    for tensor in tensors:
        values = tensor.detach().coalesce().values() if tensor.is_sparse else tensor.detach()
        if _plainly_finite(values):
            continue
        wide = torch.float32 if values.dtype == torch.float16 else None
        sums[values.device, values.dtype].append(values.sum(dtype=wide))
    return all(bool(torch.stack(each).isfinite().all()) for each in sums.values())


class Weights:
    """A model's parameters and buffers, with the mirrors through which the client reaches them.

    `left_out` names the entries of the `state_dict` that are neither, and so are not shared.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        self.entries: list[Entry] = []
        self.left_out: list[str] = []
        self._find(model)
        _refuse_overlaps(self.entries)
        # The client works on the first GPU that has a tensor, or else on the CPU. Tensors on other
        # devices are copied there.
        devices = [entry.place.tensor().device for entry in self.entries]
        self.device = next((each for each in devices if each.type == "cuda"), torch.device("cpu"))
        self._mirrors: list[ValueMirror | BitsMirror] = []
        self._make_mirrors()
        self._buffers = [e.place for e in self.entries if not e.thresholded and not e.exact]

    def _find(self, model: torch.nn.Module) -> None:
        homes = {
            id(tensor): (module, attribute)
            for module in model.modules()
            for members in (module.named_parameters, module.named_buffers)
            for attribute, tensor in members(recurse=False)
        }
        by_memory: dict[object, Entry] = {}
        for name, value in model.state_dict(keep_vars=True).items():
            if id(value) not in homes:
                self.left_out.append(name)
                continue
            entry = _describe(Place(name, *homes[id(value)]))
            memory = value.device, value.data_ptr(), value.dtype, value.shape, value.stride()
            first = by_memory.setdefault(memory if value.numel() > 0 else name, entry)
            if first is entry:
                self.entries.append(entry)
            else:
                first.aliases.append(name)

    def _make_mirrors(self) -> None:
        groups = defaultdict(list)
        for entry in self.entries:
            size = entry.place.tensor().numel()
            if size > 0 and entry.exact:
                groups[entry.type, entry.name if size > _SMALL else ""].append(entry)
            elif size > 0:
                self._mirrors.append(mirror := ValueMirror(entry.place, self.device))
                entry.address = mirror.array.data_ptr()
        for group in groups.values():
            self._mirrors.append(bits := BitsMirror([entry.place for entry in group], self.device))
            for entry, array in zip(group, bits.arrays, strict=True):
                entry.address = array.data_ptr()

    def buffers(self) -> list[torch.Tensor]:
        """Returns the buffers that are averaged over the workers."""
        return [place.tensor() for place in self._buffers]

    @torch.no_grad()
    def gather(self) -> None:
        for mirror in self._mirrors:
            mirror.gather()

    @torch.no_grad()
    def scatter(self) -> None:
        for mirror in self._mirrors:
            mirror.scatter()
