"""A Lightning strategy that makes a script a worker of a Weir job. See docs/frameworks.md."""

import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

import lightning.pytorch as pl
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only

from weir import _core
from weir._errors import JobError
from weir._options import has_job, read_options
from weir.torch import DistributedOptimizer
from weir.torch._frameworks import (
    JobSchedule,
    check_job_resumes,
    in_leader,
    log_numbers,
    refuse_second_run,
    wrap_optimizer,
)
from weir.torch._job_data import JobData, JobStream, share_out
from weir.torch._machine import count_processes

__all__ = ["WeirStrategy"]


def _set_rank_for_loggers(rank: int) -> None:
    rank_zero_only.rank = rank  # type: ignore[attr-defined]


def _tell_loggers_of_leader(strategy: DDPStrategy) -> None:
    _set_rank_for_loggers(0 if strategy.is_global_zero else max(strategy.global_rank, 1))


class _OneProcess(LightningEnvironment):
    """Weir has started this process, and it is the only one of its worker."""

    @property
    def creates_processes_externally(self) -> bool:
        return True

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return 0


class _Batches:
    """The training DataLoader.

    Lightning ends an epoch at the length that the loader has when the epoch's iteration begins, and
    a fast worker gets more batches than its even share. So at those moments the length is huge.
    """

    def __init__(self, loader: object, accumulated: int) -> None:
        self.data = share_out(loader, accumulated)
        self.last = False  # whether the latest batch is this worker's last of the epoch
        self.being_opened = True
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self).get("_loader"), name)

    def __len__(self) -> int:
        if self.being_opened:
            return sys.maxsize // 4
        if isinstance(self.data, JobStream):
            raise TypeError("a worker's share of an IterableDataset has no length")
        return self.data.batches_per_epoch

    def __iter__(self) -> Iterator[Any]:
        self.being_opened = True
        return self._read_one_ahead()

    def _read_one_ahead(self) -> Iterator[Any]:
        self.being_opened = False
        batches, end = self.data.batches(), object()
        following = next(batches, end)
        while following is not end:
            batch, following = following, next(batches, end)
            self.last = following is end
            yield batch


class _CheckpointState:
    """The state of a ModelCheckpoint, which Lightning restores only if its folder is the same.

    The default folder is new with each start, so this moves the callback back to the earlier one.
    """

    def __init__(self, callback: ModelCheckpoint) -> None:
        self._callback = callback
        self.state_dict = callback.state_dict

    def load_state_dict(self, state: dict[str, Any]) -> None:
        own, saved = Path(self._callback.dirpath or ""), Path(state["dirpath"] or "")
        if own.name == saved.name == "checkpoints" and own.parent.parent == saved.parent.parent:
            self._callback.dirpath = state["dirpath"]
        self._callback.load_state_dict(state)


class _JobFlow(pl.Callback):
    """Makes Lightning's epochs, steps and validations follow the job's. It is called first."""

    def __init__(self, weir: DistributedOptimizer, batches: _Batches):
        self._weir = weir
        self._batches = batches
        self._data = batches.data
        self._step = self._data.job_step
        self.data_ended = False
        self.validating = ExitStack()  # holds job_weights() while a validation runs

    def _choose_epoch(self, trainer: Any, epoch: int) -> None:
        """Makes the next epoch the first from `epoch` on that has a batch for this worker.

        Lightning's callbacks fail after an epoch without batches. The last epoch is repeated if a
        lost worker has left some of its batches.
        """
        data, epochs = self._data, math.inf if trainer.max_epochs == -1 else trainer.max_epochs
        found = epoch < epochs and not self._weir.finishing
        if isinstance(data, JobData) and (found := data.seek(epoch, epochs)):
            progress = trainer.fit_loop.epoch_progress.current
            progress.completed += data.epoch - progress.processed
            progress.ready = progress.started = progress.processed = data.epoch
        if not found:
            trainer.should_stop = True
            trainer.fit_loop.min_epochs, trainer.fit_loop.epoch_loop.min_steps = 0, None
            self.data_ended = True

    def _show_step(self, trainer: Any) -> None:
        if trainer.lightning_module.automatic_optimization:
            progress = trainer.fit_loop.epoch_loop.automatic_optimization.optim_progress
            progress.optimizer.step.total.completed = self._step

    def on_train_start(self, trainer: Any, module: Any) -> None:
        self._show_step(trainer)
        if not module.automatic_optimization:  # Lightning then counts every optimizer's steps
            progress = trainer.fit_loop.epoch_loop.manual_optimization.optim_step_progress
            progress.total.completed = self._step * len(trainer.optimizers)
        data = self._data
        if isinstance(data, JobData):
            limits = trainer.max_epochs, trainer.max_steps / data.steps_per_epoch
            data.planned_epochs = min((each for each in limits if each > 0), default=0)
        self._choose_epoch(trainer, data.job_epoch if isinstance(data, JobData) else 0)

    def on_train_epoch_start(self, trainer: Any, module: Any) -> None:
        trainer.fit_loop.max_batches = float("inf")
        self._batches.last = False
        for config in trainer.lr_scheduler_configs:
            if isinstance(config.scheduler, JobSchedule):
                config.scheduler.step()

    def on_train_batch_start(self, trainer: Any, *_: Any) -> None:
        trainer.fit_loop.epoch_loop.batch_progress.is_last_batch = self._batches.last
        if isinstance(self._data, JobData):
            self._data.note_used()

    def on_train_batch_end(self, trainer: Any, module: Any, outputs: Any, *_: Any) -> None:
        loss = outputs.get("loss") if isinstance(outputs, Mapping) else outputs
        if loss is not None:  # Lightning has divided it by the number of accumulated batches
            log_numbers(self._weir, {"loss": loss * trainer.accumulate_grad_batches})
        before, self._step = self._step, self._data.job_step
        self._show_step(trainer)
        _tell_loggers_of_leader(trainer.strategy)
        if trainer.val_check_batch is not None:  # otherwise validation goes by the clock
            due = self._validation_is_due(trainer, before)
            trainer.val_check_batch = 1 if due else sys.maxsize

    def _validation_is_due(self, trainer: Any, before: int) -> bool:
        interval, data = trainer.val_check_interval, self._data
        if isinstance(interval, float) and (interval == 1 or isinstance(data, JobStream)):
            return self._batches.last
        now = self._step
        if isinstance(data, JobData):
            if isinstance(interval, float):
                interval = int(interval * data.batches_per_epoch)
            if trainer.check_val_every_n_epoch is not None:  # the count starts again in each epoch
                before, now = (each - data.epoch * data.steps_per_epoch for each in (before, now))
                now = data.steps_per_epoch if self._batches.last else now
        steps = max(interval // trainer.accumulate_grad_batches, 1)
        return bool(now // steps > max(before, 0) // steps)

    def on_validation_start(self, trainer: Any, module: Any) -> None:
        self.validating.enter_context(self._weir.job_weights())

    def on_validation_end(self, trainer: Any, module: Any) -> None:
        if not trainer.sanity_checking:
            self._log_metrics(trainer)

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        self._log_metrics(trainer)
        epochs, steps = trainer.fit_loop.epoch_progress.current.processed, trainer.global_step
        may_stop = epochs >= (trainer.min_epochs or 0) and steps >= (trainer.min_steps or 0)
        if not (trainer.should_stop and may_stop) and not 0 <= trainer.max_steps <= steps:
            self._choose_epoch(trainer, epochs)

    def _log_metrics(self, trainer: Any) -> None:
        metrics = trainer.callback_metrics
        log_numbers(self._weir, {name: metrics[name] for name in metrics if name != "loss"})


class WeirStrategy(DDPStrategy):
    """Trains in the job that started the script. Under torchrun, it is DDP within the worker.

    Without a job, `WeirStrategy()` is Lightning's default strategy, "auto". `weir_options` are
    keyword arguments of DistributedOptimizer, and the others are DDPStrategy's. Once `fit` has
    joined the job, `weir` is that DistributedOptimizer.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        return super().__new__(cls) if has_job() else "auto"

    def __init__(self, *, weir_options: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        self._alone = count_processes(read_options(None)) == 1
        if self._alone:
            kwargs |= {"cluster_environment": _OneProcess(), "process_group_backend": "gloo"}
        super().__init__(**kwargs)
        self.weir: DistributedOptimizer | None = None
        self._flow: _JobFlow | None = None
        self._weir_options = weir_options or {}
        self._batches: _Batches | None = None
        self._checkpoint: object = None

    @property
    def _trainer(self) -> Any:
        assert self.lightning_module is not None
        return self.lightning_module.trainer

    @property
    def _fitting(self) -> bool:
        return bool(self._trainer.state.fn == "fit")

    def set_world_ranks(self) -> None:
        if self._alone and self.parallel_devices:
            index = int(os.environ.get("LOCAL_RANK", 0)) % len(self.parallel_devices)
            self.parallel_devices = [self.parallel_devices[index]]
        super().set_world_ranks()

    @property
    def is_global_zero(self) -> bool:
        return self.global_rank == 0 and in_leader(self.weir)

    def setup_environment(self) -> None:
        super().setup_environment()
        _tell_loggers_of_leader(self)
        if self._fitting:
            refuse_second_run(self.weir)
            _set_rank_for_loggers(1)  # loggers must not begin to write before the leader is known

    def configure_ddp(self) -> None:
        if not self._alone:
            super().configure_ddp()

    def process_dataloader(self, dataloader: object) -> object:
        if not self._fitting or not self._trainer.training:
            return dataloader
        if self._batches is not None:
            raise JobError("a Weir job trains on one DataLoader, which is not reloaded")
        self._batches = _Batches(dataloader, self._trainer.accumulate_grad_batches)
        return self._batches

    def _set_up_data(self, trainer: Any) -> _Batches:
        if trainer.limit_train_batches != 1.0 or isinstance(trainer.limit_train_batches, int):
            raise JobError("a Weir job cannot use limit_train_batches; use max_steps, or a Subset")
        trainer.fit_loop.setup_data()
        if self._batches is None:
            raise JobError("the LightningModule has no training_step")
        data, self._batches.being_opened = self._batches.data, False
        # This length gives configure_optimizers the right estimated_stepping_batches.
        length = data.batches_per_epoch if isinstance(data, JobData) else float("inf")
        trainer.fit_loop.max_batches = length
        return self._batches

    def setup_optimizers(self, trainer: Any) -> None:
        batches = self._set_up_data(trainer)
        super().setup_optimizers(trainer)
        *others, last = self.optimizers
        self.weir = weir = wrap_optimizer(last, trainer.lightning_module, self._weir_options)
        self.optimizers = [*others, weir]
        batches.data.attach(weir)
        if self._checkpoint:
            check_job_resumes(weir, self._checkpoint)
        _tell_loggers_of_leader(self)
        if trainer.progress_bar_callback is not None and not self.is_global_zero:
            trainer.progress_bar_callback.disable()
        self._follow_schedules(trainer, weir, batches)
        for index, each in enumerate([*trainer.callbacks, self.precision_plugin, *others]):
            if isinstance(each, torch.optim.Optimizer) or each.state_dict():
                name = getattr(each, "state_key", f"{type(each).__name__} {index}")
                stateful = _CheckpointState(each) if isinstance(each, ModelCheckpoint) else each
                weir.register_state(**{name: stateful})
        self._flow = _JobFlow(weir, batches)
        trainer.callbacks.insert(0, self._flow)

    def _follow_schedules(
        self, trainer: Any, weir: DistributedOptimizer, batches: _Batches
    ) -> None:
        data = batches.data

        def due(config: Any) -> int:
            if config.interval == "step":
                return int(data.job_step // config.frequency)
            return int((trainer.current_epoch + batches.last) // config.frequency)

        for index, config in enumerate(self.lr_scheduler_configs):
            if config.reduce_on_plateau or not trainer.lightning_module.automatic_optimization:
                weir.register_state(**{f"scheduler {index}": config.scheduler})
            else:
                schedule: Any = JobSchedule(config.scheduler, partial(due, config))
                config.scheduler = schedule

    def on_validation_end(self) -> None:
        super().on_validation_end()
        if self._flow is not None:
            self._flow.validating.close()

    def save_checkpoint(self, *args: Any, **kwargs: Any) -> None:
        # The checkpoint refers to the model's own tensors, so it gets the weights that they hold.
        with self.weir.job_weights() if self.weir and self.is_global_zero else nullcontext():
            super().save_checkpoint(*args, **kwargs)

    def load_checkpoint(self, checkpoint_path: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """A job resumes by itself, and only its leader has the checkpoints that `fit` wrote."""
        if self._fitting:
            self._checkpoint = checkpoint_path
        elif in_leader(self.weir) or os.path.exists(checkpoint_path):
            return super().load_checkpoint(checkpoint_path, *args, **kwargs)
        else:
            _core.log(True, f"only the leader has {checkpoint_path}; this worker keeps its weights")
        state = self._trainer.lightning_module.state_dict()
        return {"state_dict": state, "pytorch-lightning_version": pl.__version__}

    @property
    def lightning_restore_optimizer(self) -> bool:
        return False

    def on_train_end(self) -> None:
        super().on_train_end()
        self._close()

    def _close(self) -> None:
        trainer, flow = self._trainer, self._flow
        if self.weir is None or flow is None or self.weir._member.session.over:
            return
        early = trainer.should_stop and not flow.data_ended
        reason = f"a callback stopped the training at step {trainer.global_step}"
        self.weir.finish(reason if early else "")
        self.weir.close()
        trainer.callbacks.remove(flow)
        _tell_loggers_of_leader(self)

    def on_exception(self, exception: BaseException) -> None:
        super().on_exception(exception)
        if self._flow is not None:
            self._flow.validating.close()
        if self.weir is not None:
            self.weir.__exit__(type(exception), exception, None)

    def teardown(self) -> None:
        self._close()  # Lightning skips on_train_end if it finds nothing to train
        super().teardown()
