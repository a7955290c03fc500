"""Hugging Face's Trainer as a worker of a Weir job. docs/frameworks.md is the manual."""

import math
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, nullcontext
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
    log_numbers,
    refuse_second_run,
    wrap_optimizer,
)
from weir.torch._job_data import JobData, JobStream, is_stream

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
        self._data = data
        self._epochs = epochs
        self._open: Iterator[Any] | None = None
        self._unstepped = False

    def note_step(self) -> None:
        self._unstepped = False

    def __iter__(self) -> "_Batches":
        data = self._data
        if isinstance(data, JobStream):
            self._open = data.batches() if self._open is None else self._open
        elif self._open is None:
            data.epoch = int(
                min(max(data.epoch + self.epoch_ended, data.job_epoch), self._epochs - 1)
            )
            while not data.has_batches() and data.epoch + 1 < self._epochs and not data.finishing:
                data.epoch += 1
        self.epoch_ended = False
        return self

    def __next__(self) -> Any:
        data = self._data
        while not self.epoch_ended:
            if self._open is not None and (batch := next(self._open, self)) is not self:
                self._unstepped = True
                return batch
            self._open = None
            if self._unstepped:
                break  # the Trainer asks again after it has trained on the batches that it holds
            if isinstance(data, JobData) and data.has_batches():
                self._open = data.batches()
            else:
                self.epoch_ended = True
        raise StopIteration


class _JobFlow(DefaultFlowCallback):
    """Decides when to log, evaluate, save and stop by the job's steps, and who writes."""

    def __init__(self, trainer: "TrainerMixin") -> None:
        self._trainer = trainer
        self._save_strategy = trainer.args.save_strategy
        self._step = 0
        self._leads = False
        self.stop_reason: str | None = None

    def _follow_job(self, args: Any, state: Any, control: Any) -> None:
        trainer, data = self._trainer, self._trainer.weir_data
        while self._step < min(data.job_step, state.max_steps):
            state.global_step = self._step = self._step + 1
            super().on_step_end(args, state, control)
        self._show_step(state)
        if trainer.weir.finishing or self._step >= state.max_steps:
            control.should_training_stop = True
            self.stop_reason = ""
        self._follow_leader(args, state, control)

    def _show_step(self, state: Any) -> None:
        data = self._trainer.weir_data
        state.global_step = self._step
        if isinstance(data, JobData):
            state.epoch = self._step / data.steps_per_epoch

    def _follow_leader(self, args: Any, state: Any, control: Any) -> None:
        # All processes of the leader go through the Trainer's saving, which has barriers.
        leads = self._trainer.weir._member.session.is_leader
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
        last = get_last_checkpoint(args.output_dir) if os.path.isdir(args.output_dir) else None
        marker = Path(last or "", _RUN_FILE)
        if last and marker.exists() and marker.read_text() == self._run():
            saved = TrainerState.load_from_json(os.path.join(last, "trainer_state.json"))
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

    def _run(self) -> str:
        return str(self._trainer.weir._member.session.run_id)

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> Any:
        self._first_step = self._step = min(self._trainer.weir_data.job_step, state.max_steps)
        self._show_step(state)
        self._follow_leader(args, state, control)
        self._trainer.count_from(self._step)
        return control

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> Any:
        self._trainer.weir_batches.note_step()
        self._follow_job(args, state, control)
        return control

    def on_epoch_end(self, args: Any, state: Any, control: Any, **_: Any) -> Any:
        batches = self._trainer.weir_batches
        if batches.epoch_ended and isinstance(self._trainer.weir_data, JobData):
            # The Trainer stops after an epoch without a batch, and is also past its last step.
            control.should_training_stop = self.stop_reason is not None
        elif control.should_training_stop and self.stop_reason is None:
            self.stop_reason = f"a callback stopped the training at step {self._step}"
        if self.stop_reason is not None:
            self._trainer.weir.finish(self.stop_reason)
        self._follow_job(args, state, control)
        if batches.epoch_ended or control.should_training_stop:
            super().on_epoch_end(args, state, control)
        return control

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        folder = Path(args.output_dir, f"checkpoint-{state.global_step}")
        if state.is_world_process_zero and folder.is_dir():
            (folder / _RUN_FILE).write_text(self._run())


class TrainerMixin(_Base):  # type: ignore[misc]
    """Makes a subclass of `transformers.Trainer` train in a job. List it first among the bases.

    Without a job it changes nothing. `weir_options` are keyword arguments of DistributedOptimizer.
    From the start of `train()`, `weir` is that optimizer.
    """

    weir_options: Mapping[str, Any] = {}
    weir: DistributedOptimizer = None  # type: ignore[assignment]
    weir_data: JobData | JobStream
    weir_batches: _Batches
    _weir_training = False

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if not has_job():
            return super().train(resume_from_checkpoint, *args, **kwargs)
        refuse_second_run(self.weir)
        self._refuse_unsupported()
        if resume_from_checkpoint is True:
            folder = self.args.output_dir
            resume_from_checkpoint = get_last_checkpoint(folder) if os.path.isdir(folder) else None
        self._weir_checkpoint = resume_from_checkpoint
        flow, callbacks = _JobFlow(self), self.callback_handler.callbacks
        callbacks[:] = [
            flow,
            *(each for each in callbacks if type(each) is not DefaultFlowCallback),
        ]
        kept = {name: getattr(self.args, name) for name in ("max_steps", "save_strategy")}
        # Averaging within one process would only copy the gradients.
        prepare = self.accelerator.prepare_model
        if self.accelerator.num_processes == 1:
            prepare = partial(prepare, evaluation_mode=True)
        self._weir_training = True
        try:
            with patch.object(self.accelerator, "prepare_model", prepare):
                result = super().train(None, *args, **kwargs)
        except BaseException as error:
            if self.weir is not None:
                self.weir.__exit__(type(error), error, None)
            raise
        finally:
            self._weir_training = False
            for name, value in kept.items():
                setattr(self.args, name, value)
        self.weir.finish(flow.stop_reason or "")
        self.weir.close()
        self.state.is_world_process_zero = self.state.is_local_process_zero = self.weir.is_leader
        return result

    def _refuse_unsupported(self) -> None:
        unsupported = {
            "FSDP": self.is_fsdp_enabled,
            "DeepSpeed": self.is_deepspeed_enabled,
            "auto_find_batch_size": self.args.auto_find_batch_size,
        }
        for name in (name for name, used in unsupported.items() if used):
            raise JobError(f"a Weir job cannot train with {name}")

    def get_train_dataloader(self) -> Any:
        if not self._weir_training:
            return super().get_train_dataloader()
        with patch.object(self.accelerator, "prepare_data_loader", lambda loader, **_: loader):
            loader = super().get_train_dataloader()
        args, epochs = self.args, math.inf
        data = self.weir_data = (JobStream if is_stream(loader) else JobData)(
            loader, args.gradient_accumulation_steps
        )
        if isinstance(data, JobData):
            if args.max_steps <= 0:
                args.max_steps = math.ceil(args.num_train_epochs * data.steps_per_epoch)
            epochs = math.ceil(args.max_steps / data.steps_per_epoch)
        self.weir_batches = _Batches(data, loader.dataset, epochs)
        return self.weir_batches

    def create_optimizer(self, *args: Any, **kwargs: Any) -> Any:
        created = super().create_optimizer(*args, **kwargs)
        if not self._weir_training or self.weir is not None:
            return created
        self.optimizer = self.weir = wrap_optimizer(self.optimizer, self.model, self.weir_options)
        self.weir_data.attach(self.weir)
        if self._weir_checkpoint:
            check_job_resumes(self.weir, self._weir_checkpoint)
        return self.optimizer

    def create_scheduler(self, *args: Any, **kwargs: Any) -> Any:
        scheduler = super().create_scheduler(*args, **kwargs)
        if not self._weir_training or isinstance(scheduler, JobSchedule):
            return scheduler
        if hasattr(scheduler, "patience"):  # it follows an evaluation's result, and not the steps
            self.weir.register_state(scheduler=scheduler)
        else:
            self.lr_scheduler = JobSchedule(scheduler, lambda: self.weir_data.job_step)
        if self.accelerator.scaler is not None:
            self.weir.register_state(scaler=self.accelerator.scaler)
        return self.lr_scheduler

    def count_from(self, step: int) -> None:
        """Makes the Trainer's mean losses start at the step at which this worker began."""
        self._globalstep_last_logged = self._initial_global_step = step

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        loss = super().training_step(*args, **kwargs)
        if self._weir_training:
            if isinstance(self.weir_data, JobData):
                self.weir_data.note_used()
            # The Trainer has divided the loss by the number of accumulated batches.
            self.weir.log(loss=loss * self.current_gradient_accumulation_steps)
        return loss

    def _job_weights(self) -> AbstractContextManager[None]:
        return nullcontext() if self.weir is None else self.weir.job_weights()

    def evaluate(self, *args: Any, **kwargs: Any) -> Any:
        with self._job_weights():
            return super().evaluate(*args, **kwargs)

    def predict(self, *args: Any, **kwargs: Any) -> Any:
        with self._job_weights():
            return super().predict(*args, **kwargs)

    def save_model(self, *args: Any, **kwargs: Any) -> None:
        if self.weir is None or self.weir._member.session.is_leader:
            with self._job_weights():
                super().save_model(*args, **kwargs)

    def log(self, logs: dict[str, float], *args: Any, **kwargs: Any) -> None:
        if self.weir is not None:
            log_numbers(
                self.weir, {name: logs[name] for name in logs if not _UNLOGGED.search(name)}
            )
        super().log(logs, *args, **kwargs)

    def is_world_process_zero(self) -> bool:
        return bool(super().is_world_process_zero()) and (self.weir is None or self.weir.is_leader)


class Trainer(TrainerMixin, transformers.Trainer):  # type: ignore[misc]
    """`transformers.Trainer`, which trains in a job when Weir has started the script."""
