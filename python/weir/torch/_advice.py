"""Chooses how a model is shared, and says at the start which settings would suit it better."""

import torch

from weir import _core
from weir.torch._weights import Weights

# A step of this many weights is 1 MiB without compression.
_FEW_WEIGHTS = 1 << 18


def send_in_full_if_small(weights: Weights, job: _core.Job) -> bool:
    """Turns thresholding off for a few weights, unless the job has chosen its compression."""
    if job.compression_chosen or weights.count() > _FEW_WEIGHTS:
        return False
    for entry in weights.entries:
        entry.thresholded = False
    return True


def advise(
    weights: Weights, job: _core.Job, optimizer: torch.optim.Optimizer, in_full: bool
) -> None:
    count, frozen = weights.count(), weights.count(frozen=True)
    if weights.left_out:
        names = ", ".join(weights.left_out)
        _core.log(True, f"neither parameters nor buffers, so not shared or saved: {names}")
    if frozen > count / 2:
        _core.log(
            False,
            f"{frozen / count:.1%} of the weights are frozen; include_frozen=False saves the "
            "memory and the time that sharing them takes",
        )
    step = f"a step of the {count:,} trained weights is only {4e-3 * count:,.0f} kB"
    if in_full:
        _core.log(False, f"{step}, so it is sent in full (compression.ratio turns thresholding on)")
    elif job.thresholds and isinstance(optimizer, torch.optim.LBFGS):
        _core.log(
            True,
            "LBFGS learns badly when its changes are delayed; set compression.type: none",
        )
    elif not job.compression_chosen and count <= _FEW_WEIGHTS:
        _core.log(
            False,
            f"{step}, and thresholding slows a short run's learning; compression.type: none with "
            "adjust_rate=True suits this model",
        )
