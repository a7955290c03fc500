"""Measures the operations and the memory of a model's step, for `weir analyze` and `weir plan`."""

import json
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.utils.flop_counter import FlopCounterMode

_OTHER = "other operations"


def _layers(module: torch.nn.Module, name: str = "") -> Iterator[tuple[str, torch.nn.Module]]:
    """Yields the outermost modules that have no children or, except for the root, own weights."""
    children = list(module.named_children())
    if not children or (name and list(module.parameters(recurse=False))):
        yield name, module
        return
    for part, child in children:
        yield from _layers(child, f"{name}.{part}" if name else part)


def _bytes_of(value: object) -> int:
    if isinstance(value, torch.Tensor):
        return value.numel() * value.element_size()
    if isinstance(value, dict):
        return _bytes_of(list(value.values()))
    return sum(map(_bytes_of, value)) if isinstance(value, (list, tuple)) else 0


@contextmanager
def _undisturbed(model: torch.nn.Module) -> Iterator[None]:
    """Restores the gradients, the buffers and the random number generators after the block."""
    gradients = [(weight, weight.grad) for weight in model.parameters()]
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers()]
    model.zero_grad(set_to_none=True)
    gpus = {weight.device.index for weight in model.parameters() if weight.is_cuda}
    try:
        with torch.random.fork_rng(devices=gpus), torch.enable_grad():
            yield
    finally:
        for weight, gradient in gradients:
            weight.grad = gradient
        for buffer, saved in buffers:
            buffer.detach().copy_(saved)


def _count_flops(model: torch.nn.Module, loss: Callable[[], torch.Tensor]) -> Counter[str]:
    # The counter does not know every fused attention kernel, so the plain one is used.
    with sdpa_kernel(SDPBackend.MATH), FlopCounterMode(display=False) as counter:
        loss().backward()
    by_module, root = counter.get_flop_counts(), type(model).__name__
    flops = Counter(
        {
            name: sum(by_module.get(f"{root}.{name}" if name else root, {}).values())
            for name, _ in _layers(model)
        }
    )
    # In the backward pass the counter may credit one operation to two neighbouring modules.
    total, credited = counter.get_total_flops(), flops.total()
    if credited > total:
        flops = Counter({name: count * total // credited for name, count in flops.items()})
    flops[_OTHER] = total - flops.total()
    return flops


def _count_bytes(
    model: torch.nn.Module, loss: Callable[[], torch.Tensor]
) -> tuple[Counter[str], Counter[str]]:
    """Returns each layer's bytes of inputs and outputs, and its bytes saved for backward."""
    passed: Counter[str] = Counter()
    kept: Counter[str] = Counter()
    inside = [_OTHER]
    seen = {weight.untyped_storage().data_ptr() for weight in model.parameters()}

    def enter(name: str, *_: object) -> None:
        inside.append(name)

    def leave(_: torch.nn.Module, inputs: object, outputs: object) -> None:
        passed[inside.pop()] += _bytes_of([inputs, outputs])

    def keep(tensor: torch.Tensor) -> torch.Tensor:
        if (
            tensor.layout == torch.strided
            and (storage := tensor.untyped_storage()).data_ptr() not in seen
        ):
            seen.add(storage.data_ptr())
            kept[inside[-1]] += storage.nbytes()
        return tensor.detach()

    with ExitStack() as stack:
        for name, module in _layers(model):
            stack.enter_context(module.register_forward_pre_hook(partial(enter, name)))
            stack.enter_context(module.register_forward_hook(leave))
        stack.enter_context(torch.autograd.graph.saved_tensors_hooks(keep, lambda tensor: tensor))
        loss()
    passed[_OTHER] = kept[_OTHER]
    return passed, kept


def describe(
    model: torch.nn.Module,
    loss: Callable[[], torch.Tensor],
    path: str | os.PathLike[str],
    *,
    batch_size: int,
    optimizer_states: int = 2,
    precision: str = "float32",
) -> None:
    """Writes a description of the model to `path`, for the `--description` flag.

    `loss` runs `model` on one batch of `batch_size` samples and returns the loss.
    `optimizer_states` is the number of values that the optimizer keeps for each weight: 2 for Adam,
    and 1 for SGD with momentum. `precision` is that of the matrix products: float32, tf32 or bf16.
    This function needs no job and no server.
    """
    if batch_size < 1 or optimizer_states < 0:
        raise ValueError("batch_size must be at least 1, and optimizer_states at least 0")
    if precision not in ("float32", "tf32", "bf16"):
        raise ValueError(f"precision must be float32, tf32 or bf16, not {precision!r}")
    with _undisturbed(model):
        flops = _count_flops(model, loss)
        passed, kept = _count_bytes(model, loss)

    def entry(
        name: str, count: int, moved: int, held: int, key: str | None = None
    ) -> dict[str, Any]:
        key = name if key is None else key
        return {
            "name": name,
            "parameters": count,
            "fixed_flops": 0,
            "flops_per_sample": flops[key] / batch_size,
            "fixed_bytes": moved,
            "bytes_per_sample": 3 * passed[key] / batch_size,  # forward, and two gradients
            "fixed_memory_bytes": held,
            "memory_bytes_per_sample": kept[key] / batch_size,
        }

    layers = []
    uncounted = set(model.parameters())
    for name, module in [*_layers(model), (_OTHER, model)]:
        own = uncounted.intersection(module.parameters())
        uncounted -= own
        size = _bytes_of(list(own))
        trained = _bytes_of([weight for weight in own if weight.requires_grad])
        count = sum(weight.numel() for weight in own)
        layers.append(
            entry(name or type(model).__name__, count, 2 * size + trained, size + trained, name)
        )
    count = sum(weight.numel() for weight in model.parameters())
    trained = _bytes_of([weight for weight in model.parameters() if weight.requires_grad])
    # This counts the optimizer's pass, Weir's check of the gradient, and Weir's dense pass over the
    # replica and the residual.
    moved = (3 + 2 * optimizer_states) * trained + 24 * count
    layers.append(
        entry("optimizer and threshold", 0, moved, optimizer_states * trained + 8 * count)
    )
    description = {
        "format": "weir-description",
        "format_version": 1,
        "batch_size": batch_size,
        "precision": precision,
        "layers": layers,
    }
    with open(path, "w") as file:
        json.dump(description, file, indent=2)
