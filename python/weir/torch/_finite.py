"""Checks tensors for NaN and infinity."""

import math
from collections import defaultdict
from collections.abc import Iterable

import torch

from weir import _core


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


def _sums(tensors: list[torch.Tensor]) -> torch.Tensor:
    """Returns a sum for each of these tensors, which have one device and one dtype."""
    first = tensors[0]
    if first.is_cuda and first.dtype in (torch.float32, torch.bfloat16):
        return torch.stack(torch._foreach_norm(tensors, 1))  # a few kernels for all of them
    wide = torch.float32 if first.dtype == torch.float16 else None
    return torch.stack([tensor.sum(dtype=wide) for tensor in tensors])


def all_finite(tensors: Iterable[torch.Tensor]) -> bool:
    """Whether no tensor has a NaN or an infinity.

    A sum preserves both, so this reads each tensor once and waits once for each device and dtype.
    """
    groups = defaultdict(list)
    for tensor in tensors:
        values = tensor.detach().coalesce().values() if tensor.is_sparse else tensor.detach()
        if not _plainly_finite(values):
            groups[values.device, values.dtype].append(values)
    return all(bool(_sums(group).isfinite().all()) for group in groups.values())
