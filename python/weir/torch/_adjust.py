"""Changes to an optimizer's settings that keep the job's steps like those of one large batch.

They hold only during a step, so schedulers and `state_dict` see the script's own values.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol

import torch
from torch import optim

from weir import _core

Group = dict[str, Any]


class Rule(Protocol):
    def changes(self, group: Group) -> Group: ...


@contextmanager
def applied(rules: Sequence[Rule], groups: list[Group]) -> Iterator[None]:
    originals = []
    try:
        for rule in rules:
            for group in groups:
                changes = rule.changes(group)
                originals.append((group, {key: group[key] for key in changes}))
                group.update(changes)
        yield
    finally:
        for group, values in reversed(originals):
            group.update(values)


def _is_muon(optimizer: optim.Optimizer) -> bool:
    return isinstance(optimizer, getattr(optim, "Muon", ()))


class MomentumCap:
    """Waiting in a residual is itself momentum, and the two together overshoot."""

    def __init__(self, optimizer: optim.Optimizer, cap: float) -> None:
        self._optimizer = optimizer
        self._cap = cap
        self._logged = False

    def changes(self, group: Group) -> Group:
        cap, momentum = self._cap, group.get("momentum") or 0
        if (betas := group.get("betas")) and betas[0] > cap:
            self._log("beta1", betas[0])
            return {"betas": (0 * betas[0] + cap, *betas[1:])}  # a tensor stays one
        # Their momentum is a sum, so the rate has to make up for a lower one.
        if isinstance(self._optimizer, optim.SGD | optim.RMSprop) and cap < momentum < 1:
            self._log("momentum", momentum, ", with a higher rate to match")
            return {"momentum": cap, "lr": group["lr"] * (1 - cap) / (1 - momentum)}
        if _is_muon(self._optimizer) and momentum > cap:
            self._log("momentum", momentum)
            return {"momentum": cap}
        return {}

    def _log(self, name: str, before: float, rest: str = "") -> None:
        if not self._logged:
            self._logged = True
            change = f"{name} {before:g} acts as {self._cap}{rest}"
            advice = "compression.adjust_momentum: false turns this off"
            _core.log(False, f"thresholding adds momentum of its own, so {change} ({advice})")


class NoiseGain:
    """Adam and its kin divide by the gradient's size, and one worker's has N times the variance of
    the mean of N. If a part p of its square is signal, the mean of their steps is shorter than a
    step on the mean by sqrt(p + (1 - p) / N), which the rate makes up for.

    p is the correlation of successive gradients, which the agreement of their signs gives without
    regard to each weight's scale. It starts at 1, and so the gain does.
    """

    _SAMPLES = 256  # of each tensor
    _PERIOD = 16  # steps between measurements, once past the first ones
    _WEIGHT = 0.15  # of a new one

    @staticmethod
    def suits(optimizer: optim.Optimizer) -> bool:
        adams = optim.Adam | optim.AdamW | optim.Adamax | optim.NAdam | optim.RAdam
        return isinstance(optimizer, adams | optim.RMSprop | optim.Adagrad) or _is_muon(optimizer)

    def __init__(self, optimizer: optim.Optimizer) -> None:
        self._decoupled = isinstance(optimizer, optim.AdamW) or _is_muon(optimizer)
        self._steps = 0
        self._signs: dict[int, torch.Tensor] = {}
        self._signal = 1.0
        self._gain = 1.0
        self._logged = False

    def observe(self, parameters: Sequence[torch.Tensor], share: float) -> None:
        """Before each step. `share` is 1 / N."""
        self._steps += 1
        if share < 1 and (self._steps < 2 * self._PERIOD or self._steps % self._PERIOD < 2):
            self._measure(parameters)
        else:
            self._signs = {}
        self._gain = (self._signal + (1 - self._signal) * share) ** -0.5
        if share < 1 and not self._logged:
            self._logged = True
            _core.log(
                False,
                "one worker's gradient is noisier than the mean of all, so the rate acts as up to "
                f"{share**-0.5:.2g} times its value (adjust_rate=False turns this off)",
            )

    def _measure(self, parameters: Sequence[torch.Tensor]) -> None:
        before, self._signs = self._signs, {}
        for parameter in parameters:
            if (gradient := parameter.grad) is not None and not gradient.is_sparse:
                stride = gradient.numel() // self._SAMPLES | 1  # odd, so it meets many columns
                self._signs[id(parameter)] = gradient.detach().reshape(-1)[::stride].sign()
        if keys := [key for key in self._signs if key in before]:
            device = before[keys[0]].device
            old, new = (
                torch.cat([signs[key].to(device, torch.float32) for key in keys])
                for signs in (before, self._signs)
            )
            # Gradients that swing from side to side are signal too.
            agreement = abs(float(old.dot(new) / new.dot(new).clamp(min=1)))
            self._signal += self._WEIGHT * (math.sin(math.pi / 2 * agreement) - self._signal)

    def changes(self, group: Group) -> Group:
        changes = {"lr": group["lr"] * self._gain}
        if self._decoupled or group.get("decoupled_weight_decay"):
            changes["weight_decay"] = group["weight_decay"] / self._gain
        return changes
