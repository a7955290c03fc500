"""Finds a model's tensors, and notices when the script adds, removes or replaces them."""

from dataclasses import dataclass, field

import torch

from weir._errors import JobError

_ADVICE = (
    "A job's tensors are fixed when its optimizer is wrapped. Make the change before that, or "
    "after close(). If a module sizes its buffers at the first batch, run one forward pass before "
    "wrapping"
)


def structure_error(change: str) -> JobError:
    return JobError(f"{change} since the job began. {_ADVICE}")


@dataclass
class Place:
    """The module and attribute that hold a tensor.

    The tensor is looked up on each use, because modules may replace their buffers.
    """

    name: str
    module: torch.nn.Module
    attribute: str
    aliases: list[str] = field(default_factory=list)  # its other names, if it is tied

    def tensor(self) -> torch.Tensor:
        found: torch.Tensor = getattr(self.module, self.attribute)
        return found


def _refuse_sharding(model: torch.nn.Module) -> None:
    advice = "which Weir cannot train; each worker needs the whole model, as with DDP"
    for name, module in model.named_modules():
        if {"FullyShardedDataParallel", "FSDPModule"} & {t.__name__ for t in type(module).__mro__}:
            raise JobError(f"{name or 'the model'} is sharded by FSDP, {advice}")
    for name, tensor in [*model.named_parameters(), *model.named_buffers()]:
        if type(tensor).__name__ == "DTensor":
            raise JobError(f"{name} is a DTensor, {advice}")


def _memory_of(tensor: torch.Tensor) -> object:
    """Returns a value that two tensors have in common only if they are tied."""
    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout == torch.strided
    if not plain or tensor.numel() == 0 or tensor.is_meta:
        return id(tensor)
    return tensor.device, tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()


def _find(model: torch.nn.Module) -> tuple[list[Place], dict[str, object]]:
    homes = {
        id(tensor): (module, attribute)
        for module in model.modules()
        for members in (module.named_parameters, module.named_buffers)
        for attribute, tensor in members(recurse=False)
    }
    by_memory: dict[object, Place] = {}
    others = {}
    for name, value in model.state_dict(keep_vars=True).items():
        if id(value) not in homes:
            others[name] = value
            continue
        place = Place(name, *homes[id(value)])
        empty = not torch.nn.parameter.is_lazy(value) and value.numel() == 0
        if (
            first := by_memory.setdefault(name if empty else _memory_of(value), place)
        ) is not place:
            first.aliases.append(name)
    return list(by_memory.values()), others


class Structure:
    """The parameters and buffers in a model's `state_dict`, with each tied tensor listed once.

    `others` has the entries of the `state_dict` that are neither.
    """

    def __init__(self, model: torch.nn.Module) -> None:
        _refuse_sharding(model)
        self._model = model
        self.places, self.others = _find(model)
        self._remember()

    def _remember(self) -> None:
        self._modules = list(self._model.modules())
        self._parameters = list(self._model.parameters())  # kept so that their ids stay in use
        self._outline = self._read_outline()

    def _read_outline(self) -> list[object]:
        """Returns a list that changes whenever the structure may have, at a small cost a step."""
        outline: list[object] = []
        for module in self._modules:
            outline += map(id, module._modules.values())
            outline += module._parameters
            outline += map(id, module._parameters.values())
            outline += [name for name, buffer in module._buffers.items() if buffer is not None]
        return outline

    def follow(self) -> None:
        """Finds the tensors that were replaced under their names. Any other change is an error."""
        if self._read_outline() == self._outline:
            return
        found = _find(self._model)[0]
        before, now = (
            {name: place for place in places for name in (place.name, *place.aliases)}
            for places in (self.places, found)
        )
        changes = [
            f"{verb} {', '.join(names[:3])}{' and others' if len(names) > 3 else ''}"
            for verb, names in (
                ("gained", [name for name in now if name not in before]),
                ("lost", [name for name in before if name not in now]),
            )
            if names
        ]
        if changes:
            raise structure_error(f"the model has {' and '.join(changes)}")
        for place in self.places:
            new = now[place.name]
            if {new.name, *new.aliases} != {place.name, *place.aliases}:
                raise structure_error(f"{place.name} has been tied or untied")
            place.module, place.attribute = new.module, new.attribute
        self._remember()
