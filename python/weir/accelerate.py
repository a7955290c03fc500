"""Accelerate's Accelerator as a worker of a Weir job. docs/frameworks.md is the manual."""

import atexit
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import accelerate
import torch
from accelerate.data_loader import prepare_data_loader
from accelerate.utils import DistributedType, send_to_device
from torch.utils.data import DataLoader, IterableDataset, SequentialSampler

from weir import _core
from weir._errors import JobError
from weir._options import has_job
from weir.torch import DistributedOptimizer
from weir.torch._frameworks import (
    JobSchedule,
    in_leader,
    log_numbers,
    refuse_second_run,
    wrap_optimizer,
)
from weir.torch._job_data import JobData, JobStream, planned_processes, share_out

__all__ = ["Accelerator"]

_SHARDED = (DistributedType.FSDP, DistributedType.DEEPSPEED, DistributedType.MEGATRON_LM)


class _Loader:
    """Has the attributes of the DataLoader that it stands for."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        return len(self._loader)


class _EvaluationLoader(_Loader):
    """Each iteration over it takes place inside the context that `weights` returns."""

    def __init__(self, loader: Any, weights: Callable[[], AbstractContextManager[None]]) -> None:
        super().__init__(loader)
        self._weights = weights

    def __iter__(self) -> Iterator[Any]:
        with self._weights():
            yield from self._loader


class _TrainingLoader(_Loader):
    """Each iteration is this process's share of the next epoch."""

    def __init__(self, loader: DataLoader[Any], accumulated: int, device: object) -> None:
        super().__init__(loader)
        self.data = share_out(loader, accumulated, self._report_last_batch)
        self.steps = 0  # that this process has taken
        self.next_epoch = 0
        self._device = device
        self._attached = False
        self._infers_accumulation = accumulated == 1

    def _report_last_batch(self, loader: DataLoader[Any]) -> Iterable[Any]:
        """Accelerate's own loader tells `accumulate` when an epoch ends."""
        prepared: Iterable[Any] = prepare_data_loader(loader, None, 1, 0)
        return prepared

    def attach(self, optimizer: DistributedOptimizer) -> None:
        self.data.attach(optimizer)
        self._attached = True
        optimizer.register_step_pre_hook(self._count_step)
        # A script may accumulate batches without telling Accelerate. Until this worker's first step
        # shows how many, the job's steps so far give an estimate.
        if isinstance(self.data, JobData) and self._infers_accumulation:
            self.data.accumulated = max(self.data.estimate_accumulated(), 1)

    def _count_step(self, *_: object) -> None:
        if isinstance(self.data, JobData) and self._infers_accumulation and self.steps == 0:
            self.data.accumulated = max(self.data.unstepped, 1)
        self.steps += 1

    def __len__(self) -> int:
        if isinstance(self.data, JobStream):
            return len(self._loader) // planned_processes()
        return self.data.batches_per_epoch

    def __iter__(self) -> Iterator[Any]:
        if not self._attached:
            raise JobError("prepare the model and its optimizer before reading the training data")
        batches = (
            self.data.batches() if isinstance(self.data, JobStream) else self._epoch(self.data)
        )
        for batch in batches:
            yield batch if self._device is None else send_to_device(batch, self._device)

    def _epoch(self, data: JobData) -> Iterator[Any]:
        data.epoch, steps_before = self.next_epoch, self.steps
        if data.epoch == 0 and data.job_epoch > 0 and not data.planned_epochs:
            _core.log(
                True,
                f"the job has finished {data.job_epoch} epochs, so this loop gets no batches in "
                "those; `for epoch in accelerator.epochs(count)` skips them",
            )
        self.next_epoch += 1
        try:
            while data.has_batches():
                for batch in data.batches():
                    data.note_used()
                    yield batch
        except GeneratorExit:
            # A script that leaves before its first step has only looked at a batch.
            if self.steps == steps_before:
                self.next_epoch -= 1
                data.forget_used()
            raise


class _PerStepSchedule(JobSchedule):
    """Accelerate advances a prepared scheduler once for each process at each step."""

    def __init__(self, scheduler: Any, loader: _TrainingLoader) -> None:
        self._loader = loader
        self._steps_at_start = loader.steps
        self._called_each_step = False
        processes = planned_processes()
        super().__init__(scheduler, lambda: loader.data.job_step * processes)

    def step(self, *_: object) -> None:
        steps = self._loader.steps - self._steps_at_start
        if steps > 1 and not self._called_each_step:
            raise JobError(
                f"a prepared scheduler must be stepped after each optimizer step, and not after "
                f"{steps}; pass step_scheduler_with_optimizer=False to the Accelerator"
            )
        self._called_each_step = steps > 0
        super().step()


def _choose_training_loader(loaders: list[DataLoader[Any]], or_first: bool) -> object:
    """Returns the first loader that does not read in order, or else a stream, or else the first."""
    streams = [each for each in loaders if isinstance(each.dataset, IterableDataset)]
    in_order = [each for each in loaders if type(each.sampler) is SequentialSampler]
    sampled = [each for each in loaders if each not in streams and each not in in_order]
    return next(iter([*sampled, *streams, *(loaders if or_first else [])]), None)


class Accelerator(accelerate.Accelerator):  # type: ignore[misc]
    """`accelerate.Accelerator`, which trains in a job when Weir has started the script.

    `weir_options` are keyword arguments of DistributedOptimizer. Once an optimizer is prepared,
    `weir` is that DistributedOptimizer.
    """

    def __init__(self, *args: Any, weir_options: Mapping[str, Any] | None = None, **kwargs: Any):
        self.weir: DistributedOptimizer | None = None
        self._weir_options = weir_options or {}
        self._planned_processes = planned_processes() if has_job() else 0  # 0 without a job
        self._trained_models: list[torch.nn.Module] = []
        self._training_loader: _TrainingLoader | None = None
        # These two are chosen among the arguments of the present call of `prepare`.
        self._loader_to_share: Any = None
        self._optimizer_to_wrap: object = None
        self._preparing_evaluation = False
        self._warned_of_index = False
        super().__init__(*args, **kwargs)
        if self._planned_processes and self.distributed_type in _SHARDED:
            raise JobError(f"a Weir job cannot train with {self.distributed_type.value}")
        if self._planned_processes and self.split_batches:
            raise JobError("a Weir job cannot use split_batches; give each process's batch size")

    def epochs(self, count: int) -> Iterator[int]:
        """Stands for `range(count)`, without the epochs that have no batch for this worker."""
        loader = self._training_loader
        if loader is None or not isinstance(data := loader.data, JobData):
            yield from range(count)
            return
        data.planned_epochs, epoch = count, data.job_epoch
        while epoch < count and data.seek(epoch, count):
            loader.next_epoch = data.epoch
            yield data.epoch
            epoch = data.epoch + 1

    @property
    def job_step(self) -> int:
        """The steps that the job has taken, counted by their data. It needs a job."""
        if self._training_loader is None or self.weir is None:
            raise JobError("job_step needs a job, and a prepared optimizer and training DataLoader")
        return self._training_loader.data.job_step

    @property
    def num_processes(self) -> int:
        own: int = super().num_processes
        return own if self._preparing_evaluation else self._planned_processes or own

    @property
    def process_index(self) -> int:
        if self.num_processes > super().num_processes and not self._warned_of_index:
            self._warned_of_index = True
            _core.log(
                True,
                "process_index counts only this worker's processes, so do not divide data by it; "
                "the job shares out the prepared training DataLoader",
            )
        return int(super().process_index)

    @property
    def is_main_process(self) -> bool:
        return bool(super().is_main_process) and in_leader(self.weir)

    def prepare(self, *args: Any, **kwargs: Any) -> Any:
        if not self._planned_processes:
            return super().prepare(*args, **kwargs)
        optimizers = [each for each in args if isinstance(each, torch.optim.Optimizer)]
        self._optimizer_to_wrap = optimizers[-1] if optimizers else None
        if self._training_loader is None:
            loaders = [each for each in args if isinstance(each, DataLoader)]
            self._loader_to_share = _choose_training_loader(loaders, or_first=bool(optimizers))
        # The optimizer joins the job, so the models must be on their devices before it is prepared.
        order = sorted(range(len(args)), key=lambda i: isinstance(args[i], torch.optim.Optimizer))
        if placements := kwargs.get("device_placement"):
            kwargs["device_placement"] = [placements[i] for i in order]
        prepared = super().prepare(*(args[i] for i in order), **kwargs)
        if len(args) == 1:
            return prepared
        return tuple(prepared[order.index(i)] for i in range(len(args)))

    def prepare_model(
        self, model: Any, device_placement: Any = None, evaluation_mode: bool = False
    ) -> Any:
        if self._planned_processes and not evaluation_mode:
            self._trained_models.append(model)
            evaluation_mode = self.state.num_processes == 1  # DDP would only copy the gradients
        return super().prepare_model(model, device_placement, evaluation_mode)

    def prepare_optimizer(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._planned_processes or self._optimizer_to_wrap not in (None, optimizer):
            return super().prepare_optimizer(optimizer, *args, **kwargs)
        if self.weir is not None and not self.weir._member.closed:
            raise JobError("prepare all optimizers in one call, and list last the last to step")
        refuse_second_run(self.weir)
        if not (models := self._trained_models):
            raise JobError("prepare the model before its optimizer, or in the same call")
        model = models[0] if len(models) == 1 else torch.nn.ModuleList(models)
        self.weir = weir = wrap_optimizer(optimizer, model, self._weir_options)
        weir._member.on_script_end = weir.close
        if self.scaler is not None:
            weir.register_state(scaler=self.scaler)
        if self._training_loader is not None:
            self._training_loader.attach(weir)
        return super().prepare_optimizer(weir, *args, **kwargs)

    def prepare_data_loader(
        self, data_loader: Any, device_placement: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if not self._planned_processes:
            return super().prepare_data_loader(data_loader, device_placement, *args, **kwargs)
        if data_loader is self._loader_to_share and self._training_loader is None:
            to_device = self.device_placement if device_placement is None else device_placement
            self._training_loader = _TrainingLoader(
                data_loader, self.gradient_accumulation_steps, self.device if to_device else None
            )
            if self.weir is not None:
                self._training_loader.attach(self.weir)
            return self._training_loader
        self._preparing_evaluation = True  # each worker evaluates on all the data
        try:
            prepared = super().prepare_data_loader(data_loader, device_placement, *args, **kwargs)
        finally:
            self._preparing_evaluation = False
        return _EvaluationLoader(prepared, self._job_weights_unless_training)

    def prepare_scheduler(self, scheduler: Any) -> Any:
        prepared = super().prepare_scheduler(scheduler)
        if not self._planned_processes or not self.step_scheduler_with_optimizer:
            return prepared
        if self.weir is None or self._training_loader is None:
            raise JobError(
                "prepare a scheduler together with the optimizer and the training DataLoader, or "
                "after them"
            )
        if hasattr(scheduler, "patience"):  # it follows an evaluation's result, and not the steps
            self.weir.register_state(scheduler=scheduler)
        else:
            prepared.scheduler = _PerStepSchedule(scheduler, self._training_loader)
        return prepared

    def register_for_checkpointing(self, *objects: Any) -> None:
        super().register_for_checkpointing(*objects)
        if self.weir is None:
            return
        for each in objects:
            # A prepared scheduler that follows the job needs no saved state.
            if not isinstance(inner := getattr(each, "scheduler", each), JobSchedule):
                count = len(self.weir._saving.registered.objects)
                self.weir.register_state(**{f"object {count}": inner})

    def backward(self, loss: Any, **kwargs: Any) -> None:
        if self.weir is not None:
            log_numbers(self.weir, {"loss": loss})
        super().backward(loss, **kwargs)

    def _job_weights(self) -> AbstractContextManager[None]:
        return nullcontext() if self.weir is None else self.weir.job_weights()

    def _job_weights_unless_training(self) -> AbstractContextManager[None]:
        training = any(model.training for model in self._trained_models)
        return nullcontext() if training else self._job_weights()

    def print(self, *args: Any, **kwargs: Any) -> None:
        if self.weir is None:
            super().print(*args, **kwargs)
        elif self.is_main_process:
            print(*args, **kwargs)

    def init_trackers(self, *args: Any, **kwargs: Any) -> None:
        if in_leader(self.weir):
            super().init_trackers(*args, **kwargs)

    def log(self, values: Mapping[str, object], *args: Any, **kwargs: Any) -> None:
        if self.weir is not None:
            log_numbers(self.weir, {name: values[name] for name in values if name != "loss"})
        if in_leader(self.weir):
            super().log(values, *args, **kwargs)

    def save(self, *args: Any, **kwargs: Any) -> None:
        if in_leader(self.weir):
            with self._job_weights():
                super().save(*args, **kwargs)

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        if in_leader(self.weir):
            with self._job_weights():
                super().save_model(*args, **kwargs)

    def save_state(self, *args: Any, **kwargs: Any) -> Any:
        with self._job_weights():
            return super().save_state(*args, **kwargs) if in_leader(self.weir) else None

    def load_state(self, *args: Any, **kwargs: Any) -> None:
        if self.weir is not None and not self.weir._stepped:
            raise JobError("a job resumes from its own checkpoints, so do not call load_state")
        if in_leader(self.weir):
            super().load_state(*args, **kwargs)

    def set_trigger(self) -> None:
        # Before its first step, a worker has only gone through epochs without batches. Its model
        # did not change in those, which a rule for early stopping takes for a lack of progress.
        if self.weir is not None and not self.weir._stepped:
            return
        if self.weir is not None:
            self.weir.finish("the script set Accelerate's trigger")
        super().set_trigger()

    def check_trigger(self) -> bool:
        return bool(super().check_trigger()) or (self.weir is not None and self.weir.finishing)

    def end_training(self) -> None:
        if self.weir is None:
            super().end_training()
            return
        self.weir.close()
        for tracker in self.trackers:
            tracker.finish()
        # The script saves its model after this, and may wait for its other processes then.
        atexit.register(self.state.destroy_process_group)
