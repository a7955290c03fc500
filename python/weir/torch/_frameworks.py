"""What the adapters for Trainer, Accelerate and Lightning have in common, besides the data."""

import numbers
from collections.abc import Callable, Mapping
from typing import Any

import torch

from weir._errors import JobError
from weir.torch._optimizer import DistributedOptimizer
from weir.torch._registered import out_of_turn


def wrap_optimizer(
    optimizer: torch.optim.Optimizer, model: torch.nn.Module, options: Mapping[str, Any]
) -> DistributedOptimizer:
    """Joins the job. Unless `options` say otherwise, a PEFT model's base is left out."""
    uses_peft = any(hasattr(module, "peft_config") for module in model.modules())
    return DistributedOptimizer(optimizer, model, **{"include_frozen": not uses_peft, **options})


def in_leader(optimizer: DistributedOptimizer | None) -> bool:
    """True in every process of the leader, because a framework's saving involves them all.

    It is also true without a job, and before the worker has joined.
    """
    return optimizer is None or optimizer._member.session.is_leader


def refuse_second_run(optimizer: DistributedOptimizer | None) -> None:
    if optimizer is not None:
        raise JobError("a job trains once; to train further, start the script again")


def check_job_resumes(optimizer: DistributedOptimizer, checkpoint: object) -> None:
    """Refuses a framework's checkpoint as the start of a new job, which would start at step 0."""
    if optimizer.global_step == 0:
        raise JobError(
            f"a job resumes from its own checkpoints, and this job has none; to start it from the "
            f"weights in {checkpoint}, load them into the model"
        )


def log_numbers(optimizer: DistributedOptimizer, values: Mapping[str, object]) -> None:
    """Logs those of a framework's values that are numbers, as long as the job has room for them."""
    for name, value in values.items():
        single = isinstance(value, torch.Tensor) and value.numel() == 1
        usable = single or isinstance(value, numbers.Real)
        if usable and not optimizer._member.closed and optimizer._logged.has_room_for(name):
            optimizer._logged.add({name: value})


class JobSchedule:
    """Stands for a scheduler. Its `step` advances the scheduler to the count that `due` returns."""

    def __init__(self, scheduler: Any, due: Callable[[], int]) -> None:
        self.scheduler = scheduler
        self._due = due
        self._steps = 0
        self.step()

    def step(self, *_: object) -> None:
        # OneCycleLR refuses to go past its total.
        due = min(self._due(), getattr(self.scheduler, "total_steps", 1 << 62))
        with out_of_turn():
            while self._steps < due:
                self.scheduler.step()
                self._steps += 1

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("scheduler"), name)
