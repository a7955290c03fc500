"""Accelerate's Accelerator as a worker of a Weir job. docs/frameworks.md is the manual."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import accelerate
import torch
from accelerate.data_loader import prepare_data_loader
from accelerate.utils import DistributedType, send_to_device
from torch.utils.data import DataLoader, RandomSampler

from weir._errors import JobError
from weir._options import has_job
from weir.torch import DistributedOptimizer
from weir.torch._frameworks import JobSchedule, log_numbers, refuse_second_run, wrap_optimizer
from weir.torch._job_data import JobData, JobStream, is_stream, planned_processes

__all__ = ["Accelerator"]

_SHARDED = (DistributedType.FSDP, DistributedType.DEEPSPEED, DistributedType.MEGATRON_LM)


class _Loader:
    """Has the attributes of the DataLoader that it stands for."""

    def __init__(self, loader: Any, accelerator: "Accelerator") -> None:
        self._loader = loader
        self._accelerator = accelerator

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        return len(self._loader)


class _EvaluationLoader(_Loader):
    """While a model in eval() mode is run on these batches, it holds the job's weights."""

    def __iter__(self) -> Iterator[Any]:
        with self._accelerator.weights_for_evaluation():
            yield from self._loader


class _TrainingLoader(_Loader):
    """Each iteration is this process's share of the next epoch."""

    def __init__(
        self, loader: DataLoader[Any], accelerator: "Accelerator", to_device: bool
    ) -> None:
        super().__init__(loader, accelerator)
        self._device = accelerator.device if to_device else None
        self._epoch_began = False
        self._measured = False
        accumulated = accelerator.gradient_accumulation_steps
        self.data = (
            JobStream(loader, accumulated)
            if is_stream(loader)
            else JobData(loader, accumulated, self._report_last_batch)
        )

    def _report_last_batch(self, loader: DataLoader[Any]) -> Iterable[Any]:
        """Accelerate's own loader tells `accumulate` when an epoch ends."""
        prepared: Iterable[Any] = prepare_data_loader(
            loader, self._device, 1, 0, put_on_device=self._device is not None
        )
        return prepared

    def attach(self, optimizer: DistributedOptimizer) -> None:
        data = self.data
        data.attach(optimizer)
        if isinstance(data, JobData) and data.accumulated == 1:
            # A script may accumulate without telling Accelerate, which its steps then show.
            data.accumulated = max(data.estimate_accumulated(), 1)
            optimizer.register_step_pre_hook(lambda *_: self._measure_accumulation(data))

    def _measure_accumulation(self, data: JobData) -> None:
        if not self._measured:
            data.accumulated = max(data.unstepped, 1)
        self._measured = True

    def __len__(self) -> int:
        if isinstance(self.data, JobStream):
            return len(self._loader) // self._accelerator.num_processes
        return self.data.batches_per_epoch

    def __iter__(self) -> Iterator[Any]:
        data = self.data
        if self._accelerator.weir is None:
            raise JobError("prepare the model and its optimizer before reading the training data")
        if isinstance(data, JobStream):
            for batch in data.batches():
                yield batch if self._device is None else send_to_device(batch, self._device)
            return
        data.epoch += self._epoch_began
        self._epoch_began = False
        steps = self._accelerator.weir_steps
        while data.has_batches():
            for batch in data.batches():
                data.note_used()
                try:
                    yield batch
                except GeneratorExit:
                    # Leaving before any step, as after a look at one batch, does not end the epoch.
                    self._epoch_began = self._accelerator.weir_steps > steps
                    if not self._epoch_began:
                        data.forget_used()
                    raise
        self._epoch_began = True


class _PerStepSchedule(JobSchedule):
    """Accelerate advances a prepared scheduler once for each process at each step."""

    def __init__(self, scheduler: Any, accelerator: "Accelerator", loader: _TrainingLoader) -> None:
        self._accelerator = accelerator
        self._last_call = accelerator.weir_steps
        self._checked = False
        super().__init__(scheduler, lambda: loader.data.job_step * accelerator.num_processes)

    def step(self, *_: object) -> None:
        missed = self._accelerator.weir_steps - self._last_call
        if missed > 1 and not self._checked:
            raise JobError(
                f"a prepared scheduler must be stepped after each optimizer step, and not after "
                f"{missed}; pass step_scheduler_with_optimizer=False to the Accelerator"
            )
        self._checked = self._checked or missed == 1
        super().step()


class Accelerator(accelerate.Accelerator):  # type: ignore[misc]
    """`accelerate.Accelerator`, which trains in a job when Weir has started the script.

    `weir_options` are keyword arguments of DistributedOptimizer. Once an optimizer is prepared,
    `weir` is that DistributedOptimizer.
    """

    def __init__(self, *args: Any, weir_options: Mapping[str, Any] | None = None, **kwargs: Any):
        self.weir: DistributedOptimizer | None = None
        self.weir_steps = 0  # that this process has taken
        self._weir_options = weir_options or {}
        self._planned = planned_processes() if has_job() else None
        self._modules: list[torch.nn.Module] = []
        self._training_loader: _TrainingLoader | None = None
        self._chosen: dict[type, Any] = {}
        self._counting_own = False
        super().__init__(*args, **kwargs)
        if self._planned and self.distributed_type in _SHARDED:
            raise JobError(f"a Weir job cannot train with {self.distributed_type.value}")
        if self._planned and self.split_batches:
            raise JobError("a Weir job cannot use split_batches; give each process's batch size")

    @property
    def num_processes(self) -> int:
        own: int = super().num_processes
        return own if self._planned is None or self._counting_own else self._planned

    @property
    def is_main_process(self) -> bool:
        return bool(super().is_main_process) and (self.weir is None or self.weir.is_leader)

    def prepare(self, *args: Any, **kwargs: Any) -> Any:
        if self._planned is None:
            return super().prepare(*args, **kwargs)
        optimizers = [each for each in args if isinstance(each, torch.optim.Optimizer)]
        loaders = [each for each in args if isinstance(each, DataLoader)]
        shuffled = [each for each in loaders if isinstance(each.sampler, RandomSampler)]
        streams = [each for each in loaders if is_stream(each)]
        training = shuffled or (loaders if optimizers else streams if self.weir else [])
        self._chosen = {
            DataLoader: training[0] if training and self._training_loader is None else None,
            torch.optim.Optimizer: optimizers[-1] if optimizers else None,
        }
        # The optimizer joins the job, so the models must be on their devices before it is prepared.
        order = sorted(range(len(args)), key=lambda i: isinstance(args[i], torch.optim.Optimizer))
        if placements := kwargs.get("device_placement"):
            kwargs["device_placement"] = [placements[i] for i in order]
        prepared = super().prepare(*(args[i] for i in order), **kwargs)
        return (
            prepared
            if len(args) == 1
            else tuple(prepared[order.index(i)] for i in range(len(args)))
        )

    def prepare_model(
        self, model: Any, device_placement: Any = None, evaluation_mode: bool = False
    ) -> Any:
        if self._planned is not None and not evaluation_mode:
            self._modules.append(model)
            # Averaging within one process would only copy the gradients.
            evaluation_mode = self.state.num_processes == 1
        return super().prepare_model(model, device_placement, evaluation_mode)

    def prepare_optimizer(self, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._planned is None or self._chosen.get(torch.optim.Optimizer) not in (
            None,
            optimizer,
        ):
            return super().prepare_optimizer(optimizer, *args, **kwargs)
        if self.weir is not None and not self.weir._member.closed:
            raise JobError(
                "prepare all optimizers in one call, with the one that steps last at the end"
            )
        refuse_second_run(self.weir)
        if not self._modules:
            raise JobError("prepare the model before its optimizer, or in the same call")
        model = self._modules[0] if len(self._modules) == 1 else torch.nn.ModuleList(self._modules)
        self.weir = weir = wrap_optimizer(optimizer, model, self._weir_options)
        weir._member.on_script_end = weir.close
        weir.register_step_post_hook(self._count_step)
        if self.scaler is not None:
            weir.register_state(scaler=self.scaler)
        if self._training_loader is not None:
            self._training_loader.attach(weir)
        return super().prepare_optimizer(weir, *args, **kwargs)

    def _count_step(self, *_: object) -> None:
        self.weir_steps += 1

    def prepare_data_loader(
        self, data_loader: Any, device_placement: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        if self._planned is None:
            return super().prepare_data_loader(data_loader, device_placement, *args, **kwargs)
        if data_loader is self._chosen.get(DataLoader):
            to_device = self.device_placement if device_placement is None else device_placement
            self._training_loader = _TrainingLoader(data_loader, self, to_device)
            if self.weir is not None:
                self._training_loader.attach(self.weir)
            return self._training_loader
        self._counting_own = True  # each worker evaluates on all the data
        try:
            prepared = super().prepare_data_loader(data_loader, device_placement, *args, **kwargs)
        finally:
            self._counting_own = False
        return _EvaluationLoader(prepared, self)

    def prepare_scheduler(self, scheduler: Any) -> Any:
        prepared = super().prepare_scheduler(scheduler)
        if self._planned is None or not self.step_scheduler_with_optimizer:
            return prepared
        if self.weir is None or self._training_loader is None:
            raise JobError(
                "prepare a scheduler together with the optimizer and the training DataLoader, or "
                "after them"
            )
        if hasattr(scheduler, "patience"):  # it follows an evaluation's result, and not the steps
            self.weir.register_state(scheduler=scheduler)
        else:
            prepared.scheduler = _PerStepSchedule(scheduler, self, self._training_loader)
        return prepared

    def register_for_checkpointing(self, *objects: Any) -> None:
        known = len(self._custom_objects)
        super().register_for_checkpointing(*objects)
        if self.weir is not None:
            # A prepared scheduler follows the job without any saved state.
            own = [each for each in objects if not hasattr(each, "scheduler")]
            self.weir.register_state(**{f"object {known + i}": each for i, each in enumerate(own)})

    def backward(self, loss: Any, **kwargs: Any) -> None:
        if self.weir is not None:
            log_numbers(self.weir, {"loss": loss})
        super().backward(loss, **kwargs)

    def _job_weights(self) -> AbstractContextManager[None]:
        return nullcontext() if self.weir is None else self.weir.job_weights()

    def weights_for_evaluation(self) -> AbstractContextManager[None]:
        training = any(module.training for module in self._modules)
        return nullcontext() if training else self._job_weights()

    def print(self, *args: Any, **kwargs: Any) -> None:
        if self._planned is None or self.is_main_process:
            super().print(*args, **kwargs)

    def init_trackers(self, *args: Any, **kwargs: Any) -> None:
        if self._planned is None or self.is_main_process:
            super().init_trackers(*args, **kwargs)

    def log(self, values: Mapping[str, object], *args: Any, **kwargs: Any) -> None:
        if self.weir is not None:
            log_numbers(self.weir, {name: values[name] for name in values if name != "loss"})
        if self._planned is None or self.is_main_process:
            super().log(values, *args, **kwargs)

    def _writes(self) -> bool:
        """Whether this is a process of the leader. All of them take part in saving."""
        return self.weir is None or self.weir._member.session.is_leader

    def save(self, *args: Any, **kwargs: Any) -> None:
        if self._writes():
            with self._job_weights():
                super().save(*args, **kwargs)

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        if self._writes():
            with self._job_weights():
                super().save_model(*args, **kwargs)

    def save_state(self, *args: Any, **kwargs: Any) -> Any:
        with self._job_weights():
            return super().save_state(*args, **kwargs) if self._writes() else None

    def load_state(self, *args: Any, **kwargs: Any) -> None:
        if self.weir is not None and self.weir_steps == 0:
            raise JobError(
                "a job resumes by itself, from its own checkpoints; do not call load_state"
            )
        if self._writes():
            super().load_state(*args, **kwargs)

    def set_trigger(self) -> None:
        if self.weir is not None:
            self.weir.finish("the script set Accelerate's trigger")
        super().set_trigger()

    def check_trigger(self) -> bool:
        return bool(super().check_trigger()) or (self.weir is not None and self.weir.finishing)

    def end_training(self) -> None:
        if self.weir is not None:
            self.weir.close()
        super().end_training()
