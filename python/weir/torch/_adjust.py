"""Adjusts an optimizer's settings so that the job's steps resemble those of one large batch.

The adjustments apply only during a step, so schedulers and `state_dict` see the script's values.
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
    """Gives the settings to override in a parameter group."""

    def changes(self, group: Group) -> Group: ...


@contextmanager
def applied(rules: Sequence[Rule], groups: list[Group]) -> Iterator[None]:
    """Applies the rules' changes to the groups, and restores the settings after the block."""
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
    """Limits the optimizer's momentum to `cap`.

    Changes that wait in a residual act like momentum, and the two together make training overshoot.
    """

    def __init__(self, optimizer: optim.Optimizer, cap: float) -> None:
        self._optimizer = optimizer
        self._cap = cap
        self._logged = False

    def changes(self, group: Group) -> Group:
        cap, momentum = self._cap, group.get("momentum") or 0
        if (betas := group.get("betas")) and betas[0] > cap:
            self._log("beta1", betas[0])
            # Multiplying by 0 keeps the type of a beta that is a tensor.
            return {"betas": (0 * betas[0] + cap, *betas[1:])}
        # These optimizers' momentum is a sum and not an average, so a lower momentum needs a higher
        # learning rate to take equally long steps.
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
    """Raises the learning rate of Adam and similar optimizers to make up for gradient noise.

    These optimizers divide by the gradient's size, and one worker's gradient has N times the
    variance of the mean of N workers' gradients. If a fraction p of its square is signal, the mean
    of the workers' steps is sqrt(p + (1 - p) / N) times as long as a step on the mean gradient. The
    learning rate is divided by that factor.

    p is the correlation of successive gradients. It is estimated from how often their signs agree,
    which does not depend on each weight's scale. It starts at 1, where the rate is unchanged.
    """

    _SAMPLES = 256  # about how many values of each tensor are compared
    _PERIOD = 16  # steps between measurements; the first two periods measure every step
    _WEIGHT = 0.15  # the weight of a new measurement in the running average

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
        """Updates the gain from the parameters' gradients. Call before each step.

        `share` is 1 / N.
        """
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
                gradient = gradient.real  # which is the tensor itself unless it is complex
                # An odd stride spreads the samples over many columns.
                stride = gradient.numel() // self._SAMPLES | 1
                self._signs[id(parameter)] = gradient.detach().reshape(-1)[::stride].sign()
        if keys := [key for key in self._signs if key in before]:
            device = before[keys[0]].device
            old, new = (
                torch.cat([signs[key].to(device, torch.float32) for key in keys])
                for signs in (before, self._signs)
            )
            # Gradients that alternate in sign are correlated too, so they count as signal.
            agreement = abs(float(old.dot(new) / new.dot(new).clamp(min=1)))
            self._signal += self._WEIGHT * (math.sin(math.pi / 2 * agreement) - self._signal)

    def changes(self, group: Group) -> Group:
        changes = {"lr": group["lr"] * self._gain}
        if self._decoupled or group.get("decoupled_weight_decay"):
            changes["weight_decay"] = group["weight_decay"] / self._gain
        return changes
