"""Waiting in a residual is itself momentum, so with thresholding the optimizer's own is capped."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from weir import _core

# Their momentum is a sum, so the rate has to make up for a lower one.
_SUMMING = (torch.optim.SGD, torch.optim.RMSprop)


class MomentumCap:
    def __init__(self, cap: float | None) -> None:
        self._cap = cap
        self._logged = False

    def _changes(self, optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> dict[str, Any]:
        if self._cap is None:
            return {}
        if (betas := group.get("betas")) and betas[0] > self._cap:
            # Of the same type: the optimizer may want both as tensors.
            return {"betas": (0 * betas[0] + self._cap, *betas[1:])}
        momentum = group.get("momentum") or 0
        if isinstance(optimizer, _SUMMING) and self._cap < momentum < 1:
            return {"momentum": self._cap, "lr": group["lr"] * (1 - self._cap) / (1 - momentum)}
        if type(optimizer).__name__ == "Muon" and momentum > self._cap:
            return {"momentum": self._cap}
        return {}

    @contextmanager
    def applied(self, optimizer: torch.optim.Optimizer) -> Iterator[None]:
        """Only within the block, so schedulers and `state_dict` see the script's own values."""
        originals = []
        for group in optimizer.param_groups:
            if changes := self._changes(optimizer, group):
                originals.append((group, {key: group[key] for key in changes}))
                self._log(group, changes)
                group.update(changes)
        try:
            yield
        finally:
            for group, values in originals:
                group.update(values)

    def _log(self, group: dict[str, Any], changes: dict[str, Any]) -> None:
        if self._logged:
            return
        self._logged = True
        name, before = (
            ("beta1", group["betas"][0]) if "betas" in changes else ("momentum", group["momentum"])
        )
        text = f"thresholding adds momentum of its own, so {name} {before:g} acts as {self._cap}"
        if "lr" in changes:
            text += ", with a higher rate to match"
        _core.log(False, text + " (compression.adjust_momentum: false turns this off)")
