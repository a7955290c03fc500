"""Hugging Face's Trainer as a worker of a Weir job. docs/frameworks.md is the manual."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from unittest.mock import patch

import transformers
from transformers import DefaultFlowCallback, ProgressCallback, TrainerState
from transformers.trainer_utils import SaveStrategy, get_last_checkpoint

from weir import _core
from weir._errors import JobError
from weir._options import has_job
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

__all__ = ["Trainer", "TrainerMixin"]

if TYPE_CHECKING:
    _Base = Any
else:
    _Base = object

_RUN_FILE = "weir_run"  # in each of the Trainer's checkpoints; it holds the id of the job's run
# The job has its own loss and timings.
_UNLOGGED = re.compile(r"^(loss|train_loss|epoch|total_flos)$|_(runtime|per_second|time)$")


class _Batches(Iterator[Any]):
    """The training DataLoader. It has no length, so the Trainer reads each epoch to its end."""

    def __init__(self, data: JobData | JobStream, dataset: object, epochs: float) -> None:
        self.dataset = dataset
        self.epoch_ended = False
        self.awaits_step = False  # whether the Trainer holds batches that it has not stepped on
        self._data = data
        self._epochs = epochs
        self._source: Iterator[Any] | None = None

    def __iter__(self) -> "_Batches":
        data = self._data
        if self._source is None and isinstance(data, JobStream):
            self._source = data.batches()
        elif self._source is None and isinstance(data, JobData):
            data.seek(max(data.epoch + self.epoch_ended, data.job_epoch), self._epochs)
        self.epoch_ended = False
        return self

    def __next__(self) -> Any:
        data = self._data
        while not self.epoch_ended:
            if self._source is not None and (batch := next(self._source, self)) is not self:
                self.awaits_step = True
                return batch
            self._source = None
            if self.awaits_step:
                break  # the Trainer asks again after that step
            if isinstance(data, JobData) and data.has_batches():
                self._source = data.batches()
            else:
                self.epoch_ended = True
        raise StopIteration


class _JobFlow(DefaultFlowCallback):
    """Decides when to log, evaluate, save and stop by the job's steps, and who writes."""

    def __init__(self, trainer: Any, data: JobData | JobStream, batches: _Batches) -> None:
        self._trainer = trainer
        self._data = data
        self._batches = batches
        self._save_strategy = trainer.args.save_strategy
        self._step = self._first_step = 0
        self._leads = False
        self.stop_reason: str | None = None

    def _follow_job(self, args: Any, state: Any, control: Any) -> None:
        while self._step < min(self._data.job_step, state.max_steps):
            state.global_step = self._step = self._step + 1
            super().on_step_end(args, state, control)
        self._show_step(state)
        if self._trainer.weir.finishing or self._step >= state.max_steps:
            control.should_training_stop = True
            self.stop_reason = ""
        self._follow_leader(args, state, control)

    def _show_step(self, state: Any) -> None:
        state.global_step = self._step
        if isinstance(self._data, JobData):
            state.epoch = self._step / self._data.steps_per_epoch

    def _follow_leader(self, args: Any, state: Any, control: Any) -> None:
        leads = in_leader(self._trainer.weir)
        state.is_world_process_zero = state.is_local_process_zero = self._trainer.weir.is_leader
        args.save_strategy = self._save_strategy if leads else SaveStrategy.NO
        control.should_save = control.should_save and leads
        if leads and not self._leads:
            self._adopt_best(args, state)
            for callback in self._trainer.callback_handler.callbacks:
                if isinstance(callback, ProgressCallback) and self._step > self._first_step:
                    callback.on_train_begin(args, state, control)
        if not leads:
            state.best_model_checkpoint = None
        self._leads = leads

    def _adopt_best(self, args: Any, state: Any) -> None:
        """Continues from the last checkpoint that a leader of this run wrote in `output_dir`."""
        state.best_metric = state.best_global_step = state.best_model_checkpoint = None
        marks = Path(args.output_dir).glob(f"checkpoint-*/{_RUN_FILE}")
        if own := [mark for mark in marks if mark.read_text() == self._run_id()]:
            last = max(own, key=lambda mark: mark.stat().st_mtime_ns)
            saved = TrainerState.load_from_json(str(last.with_name("trainer_state.json")))
            for name in ("best_metric", "best_global_step", "best_model_checkpoint", "log_history"):
                setattr(state, name, getattr(saved, name))
            for callback in self._trainer.callback_handler.callbacks:
                kept = (saved.stateful_callbacks or {}).get(type(callback).__name__)
                if isinstance(kept, dict):
                    vars(callback).update(kept["attributes"])
        elif self._step > 0 and args.load_best_model_at_end:
            _core.log(
                True,
                f"{args.output_dir} has no checkpoint of this run, so the best model is chosen "
                f"among those after step {self._step}",
            )

    def _run_id(self) -> str:
        return str(self._trainer.weir._member.session.run_id)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> Any:
        self._first_step = self._step = min(self._data.job_step, state.max_steps)
        self._show_step(state)
        self._follow_leader(args, state, control)
        # The Trainer divides the sum of its losses by the steps since these.
        self._trainer._globalstep_last_logged = self._trainer._initial_global_step = self._step
        return control

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> Any:
        self._batches.awaits_step = False
        self._follow_job(args, state, control)
        return control

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> Any:
        if self._batches.epoch_ended and isinstance(self._data, JobData):
            # The Trainer would stop after an epoch in which this worker got no batch.
            control.should_training_stop = self.stop_reason is not None
        elif control.should_training_stop and self.stop_reason is None:
            self.stop_reason = f"a callback stopped the training at step {self._step}"
        if self.stop_reason is not None:
            self._trainer.weir.finish(self.stop_reason)
        self._follow_job(args, state, control)
        if self._batches.epoch_ended or control.should_training_stop:
            super().on_epoch_end(args, state, control)
        return control

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if state.is_world_process_zero and folder.is_dir():
            (folder / _RUN_FILE).write_text(self._run_id())


class _Training:
    """Connects one call of `train()` to the job.

    Each of the four methods with the name of a Trainer's method wraps that one, on the instance, so
    that it also applies when a subclass has replaced the method.
    """

    def __init__(self, trainer: Any, checkpoint: str | None) -> None:
        self._trainer = trainer
        self._checkpoint = checkpoint
        self._patches = ExitStack()

    def __enter__(self) -> "_Training":
        trainer, accelerator = self._trainer, self._trainer.accelerator
        for name in (
            "get_train_dataloader",
            "create_optimizer",
            "create_scheduler",
            "training_step",
        ):
            self._patch(trainer, name, partial(getattr(self, name), getattr(trainer, name)))
        for name in ("max_steps", "save_strategy"):  # which the training changes
            self._patch(trainer.args, name, getattr(trainer.args, name))
        if accelerator.num_processes == 1:  # DDP would only copy the gradients
            without_ddp = partial(accelerator.prepare_model, evaluation_mode=True)
            self._patch(accelerator, "prepare_model", without_ddp)
        return self

    def _patch(self, owner: object, name: str, value: object) -> None:
        self._patches.enter_context(patch.object(owner, name, value))

    def __exit__(self, kind: object, error: BaseException | None, _: object) -> None:
        self._patches.close()
        if (weir := self._trainer.weir) is None:
            return
        if error is None:
            weir.finish(self._flow.stop_reason or "")
        weir.__exit__(kind, error, None)

    def get_train_dataloader(self, original: Callable[[], Any]) -> _Batches:
        trainer, args, epochs = self._trainer, self._trainer.args, math.inf
        with patch.object(trainer.accelerator, "prepare_data_loader", lambda loader, **_: loader):
            loader = original()
        data = self._data = share_out(loader, args.gradient_accumulation_steps)
        if isinstance(data, JobData):
            if args.max_steps <= 0:
                args.max_steps = math.ceil(args.num_train_epochs * data.steps_per_epoch)
            data.planned_epochs = args.max_steps / data.steps_per_epoch
            epochs = math.ceil(data.planned_epochs)
        batches = _Batches(data, loader.dataset, epochs)
        self._flow, callbacks = _JobFlow(trainer, data, batches), trainer.callback_handler.callbacks
        others = [each for each in callbacks if type(each) is not DefaultFlowCallback]
        callbacks[:] = self._flow, *others
        return batches

    def create_optimizer(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        trainer = self._trainer
        original(*args, **kwargs)
        if trainer.weir is None:
            weir = wrap_optimizer(trainer.optimizer, trainer.model, trainer.weir_options)
            trainer.optimizer = trainer.weir = weir
            self._data.attach(weir)
            if self._checkpoint:
                check_job_resumes(weir, self._checkpoint)
        return trainer.optimizer

    def create_scheduler(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        trainer = self._trainer
        original(*args, **kwargs)
        scheduler = trainer.lr_scheduler
        if hasattr(scheduler, "patience"):  # it follows an evaluation's result, and not the steps
            trainer.weir.register_state(scheduler=scheduler)
        elif not isinstance(scheduler, JobSchedule):
            trainer.lr_scheduler = JobSchedule(scheduler, lambda: self._data.job_step)
        if trainer.accelerator.scaler is not None:
            trainer.weir.register_state(scaler=trainer.accelerator.scaler)
        return trainer.lr_scheduler

    def training_step(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        trainer, loss = self._trainer, original(*args, **kwargs)
        if isinstance(self._data, JobData):
            self._data.note_used()
        # The Trainer has divided the loss by the number of accumulated batches.
        log_numbers(trainer.weir, {"loss": loss * trainer.current_gradient_accumulation_steps})
        return loss


class TrainerMixin(_Base):  # type: ignore[misc]
    """Makes a subclass of `transformers.Trainer` train in a job. List it first among the bases.

    Without a job it changes nothing. `weir_options` are keyword arguments of DistributedOptimizer.
    From the start of `train()`, `weir` is that optimizer.
    """

    weir_options: Mapping[str, Any] = {}
    weir: DistributedOptimizer | None = None

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not has_job():
            return super().train(resume_from_checkpoint, *args, **kwargs)
        refuse_second_run(self.weir)
        unsupported = {
            "FSDP": self.is_fsdp_enabled,
            "DeepSpeed": self.is_deepspeed_enabled,
            "auto_find_batch_size": self.args.auto_find_batch_size,
        }
        if used := [name for name in unsupported if unsupported[name]]:
            raise JobError(f"a Weir job cannot train with {used[0]}")
        if resume_from_checkpoint is True:
            folder = self.args.output_dir
            resume_from_checkpoint = get_last_checkpoint(folder) if os.path.isdir(folder) else None
        with _Training(self, resume_from_checkpoint):
            result = super().train(None, *args, **kwargs)
        state = self.state
        state.is_world_process_zero = state.is_local_process_zero = self.is_world_process_zero()
        return result

    def _job_weights(self) -> AbstractContextManager[None]:
        return nullcontext() if self.weir is None else self.weir.job_weights()

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._job_weights():
            return super().evaluate(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        with self._job_weights():
            return super().predict(*args, **kwargs)

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        if in_leader(self.weir):
            with self._job_weights():
                super().save_model(*args, **kwargs)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self.weir is not None:
            log_numbers(
                self.weir, {name: logs[name] for name in logs if not _UNLOGGED.search(name)}
            )
        super().log(logs, *args, **kwargs)

    def is_world_process_zero(self) -> bool:
        return bool(super().is_world_process_zero()) and in_leader(self.weir)


class Trainer(TrainerMixin, transformers.Trainer):
    """`transformers.Trainer`, which trains in a job when Weir has started the script."""
