"""DistributedOptimizer, which connects a PyTorch training loop to a Weir job."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager, nullcontext
from types import TracebackType
from typing import Any, Literal

import torch
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from weir import _core
from weir._errors import JobEnded, JobError
from weir._options import read_options
from weir.torch._adjust import MomentumCap, NoiseGain, Rule, applied
from weir.torch._advice import advise, send_in_full_if_small
from weir.torch._closing import offer_changes
from weir.torch._embedding import find_tables
from weir.torch._finite import all_finite
from weir.torch._machine import Machine, count_processes
from weir.torch._member import Member, leave_reason
from weir.torch._notes import LoggedValues, Notes, signature_of
from weir.torch._registered import Stateful
from weir.torch._sampler import Feed, Sampler
from weir.torch._saving import ScriptState
from weir.torch._tables import JobTables, check_for_job
from weir.torch._weights import Weights


class _NotFiniteError(Exception):
    """Abandons an optimizer's step from inside its closure."""


def _wrapped(name: str) -> Any:
    """Returns a property that forwards to an attribute of the wrapped optimizer.

    A plain reference would go stale, because `load_state_dict` replaces these attributes.
    """
    return property(
        lambda self: getattr(self._optimizer, name),
        lambda self, value: setattr(self._optimizer, name, value),
    )


class DistributedOptimizer(Optimizer):
    """Wraps `optimizer`, and makes this process a worker that trains `model` in a job.

    The constructor returns once the job has started and the model holds the job's weights. `job` is
    the path of the job file, which `weir run` and `weir worker` supply. `adjust_rate` raises the
    learning rate of Adam and similar optimizers, so that their steps match those of one large
    batch. By default it is on whenever the job caps momentum. Without `include_frozen`, the job
    leaves out the parameters that do not require a gradient. With `buffers="leader"`, buffers are
    copied from one worker instead of being averaged.
    """

    param_groups = _wrapped("param_groups")
    state = _wrapped("state")
    defaults = _wrapped("defaults")

    def __init__(
        self,
        optimizer: Optimizer,
        model: torch.nn.Module,
        job: str | os.PathLike[str] | None = None,
        *,
        adjust_rate: bool | None = None,
        include_frozen: bool = True,
        buffers: Literal["mean", "leader"] = "mean",
    ) -> None:
        if not isinstance(optimizer, Optimizer) or not isinstance(model, torch.nn.Module):
            found = f"{type(optimizer).__name__} and {type(model).__name__}"
            raise TypeError(f"expected an optimizer and a module, found {found}")
        if isinstance(optimizer, DistributedOptimizer):
            raise TypeError("the optimizer is a DistributedOptimizer already")
        if buffers not in ("mean", "leader"):
            raise ValueError(f"buffers must be 'mean' or 'leader', not {buffers!r}")
        # The base class's constructor sets up its hooks, but also assigns the three properties. A
        # temporary optimizer takes those assignments, so that the real one is not changed.
        self._optimizer = Optimizer([{"params": []}], {})
        self._model: torch.nn.Module = torch.nn.Module()
        super().__init__([{"params": []}], {})
        self._optimizer = optimizer

        options = read_options(job)
        processes = count_processes(options)
        if isinstance(model, DistributedDataParallel) and model.process_group.size() == processes:
            model = model.module
        self._model = model
        weights = Weights(model, include_frozen=include_frozen, copy_buffers=buffers == "leader")
        self._check_known(self._parameters())
        settings = _core.Job(options)
        in_full = not include_frozen and send_in_full_if_small(weights, settings)
        tables = find_tables(model)
        check_for_job(tables, processes)
        self._member = member = Member(weights, options, Machine(processes), tables)
        self._tables = JobTables(tables, member, settings.output) if tables else None
        # With this, a GradScaler sets `found_inf` and calls step(), which can then refuse it.
        self._step_supports_amp_scaling = bool(tables)
        if member.machine.index == 0:
            advise(weights, settings, optimizer, in_full)
        self._feed = Feed(member, settings, self._parameters)
        cap = settings.momentum_cap
        self._rules: list[Rule] = [] if cap is None or in_full else [MomentumCap(optimizer, cap)]
        self._gain: NoiseGain | None = None
        if (cap is not None if adjust_rate is None else adjust_rate) and NoiseGain.suits(optimizer):
            self._gain = NoiseGain(optimizer)
            self._rules.append(self._gain)
        self._logged = LoggedValues()
        self._stepped = False
        with member.handing_over() as session:
            session.join()
        member.end_if_over()
        self._last_step = session.steps
        self._saving = saving = ScriptState(member, optimizer, options.state_dir)
        member.after_request = lambda: saving.save_if_due(session.steps, self._feed.position)
        self._feed.on_begin = lambda position: saving.registered.begin_pass(position, session.steps)

    def _parameters(self) -> Iterator[torch.Tensor]:
        return (parameter for group in self.param_groups for parameter in group["params"])

    def _check_known(self, parameters: Iterable[torch.Tensor]) -> None:
        known = {id(parameter) for parameter in self._model.parameters()}
        for parameter in parameters:
            if id(parameter) not in known:
                raise JobError(
                    f"the optimizer has a parameter of shape {list(parameter.shape)} that is not "
                    "in the model; pass a module that holds them all, such as a ModuleDict"
                )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes the wrapped optimizer's step and pushes the change in the weights.

        Returns when the job's consistency mode allows the next step. If a gradient or a buffer is
        not finite, the step is skipped.
        """
        member, registered = self._member, self._saving.registered
        with member.lock:
            member.check_training("step()")
            member.weights.check()
            if hasattr(self, "found_inf"):
                raise JobError("a GradScaler cannot unscale a table's gradients; use bfloat16")
            registered.begin_step()
            taken, loss = self._step_with(closure) if closure else self._step_alone()
            # The script has not yet advanced its schedulers for this step. It has for those that
            # are still on their way to the coordinator.
            before = self.global_step + member.session.uncounted_steps, self._feed.position
            notes = Notes(self._logged.take_means())
            if member.session.slot == 0 and member.machine.index == 0:
                notes.state = registered.share(*before)
            if taken and not self._stepped:
                notes.signature = self._check_first_gradient()
            self._stepped = True
            with member.handing_over() as session:
                session.step(taken, self._feed.take_used(), notes)
            member.weights.note_step()
            self._last_step = session.steps
            self._saving.save_if_due(*before)
            if session.over:
                raise JobEnded(0)
        return loss

    def _accept_gradients(self) -> bool:
        parameters = list(self._parameters())
        gradients = [each.grad for each in parameters if each.grad is not None]
        finite = all_finite(gradients + self._member.weights.buffers())
        if self._tables:
            finite = self._tables.encode_gradients() and finite
        if finite and self._gain:
            self._gain.observe(parameters, self._member.session.share)
        return finite

    def _step_alone(self) -> tuple[bool, Any]:
        if not self._accept_gradients():
            return False, None
        with applied(self._rules, self.param_groups):
            return True, self._optimizer.step()

    def _step_with(self, closure: Callable[[], Any]) -> tuple[bool, Any]:
        """Checks the closure's first gradient before the optimizer can add it to its state."""
        losses: list[Any] = []

        def checked() -> Any:
            # Autograd may reach the tables from a thread of its own.
            with self._member.unlocked() if self._tables else nullcontext():
                losses.append(closure())
            if len(losses) == 1:
                self._member.weights.check()
                if not self._accept_gradients():
                    raise _NotFiniteError
            elif self._tables:
                self._tables.drop_gradients()  # the rows take one step, by the first gradient
            return losses[-1]

        try:
            with applied(self._rules, self.param_groups):
                loss = self._optimizer.step(checked)
        except _NotFiniteError:
            return False, losses[0]
        if len(losses) == 1 or all_finite([*self._parameters(), *self._member.weights.buffers()]):
            return True, loss
        # A later call of the closure has put values in the state that are not finite.
        self._saving.reset_optimizer()
        return False, loss

    def _check_first_gradient(self) -> list[float]:
        """Returns the signature by which the coordinator finds workers with identical batches."""
        signature = signature_of(list(self._parameters()))
        if any(other != signature for other in self._member.machine.from_all(signature)):
            raise JobError(
                "this worker's processes have different gradients; under torchrun, run the forward "
                "pass through DistributedDataParallel"
            )
        return signature if self.global_step == 0 and self._feed.span is None else []

    def prefetch(self, ids: Mapping[Any, torch.Tensor], *, next_step: bool = False) -> None:
        """Asks for the rows of several tables at once, and returns without waiting for them.

        Without it, each table's look-up costs a round trip. With `next_step`, the rows are for the
        step after the coming step(), and travel while this one ends.
        """
        if self._tables is None:
            raise ValueError("prefetch() is for a model with tables, and this one has none")
        self._tables.prefetch(ids, next_step)

    def log(self, /, **values: float | torch.Tensor) -> None:
        """Records values, whose means over the workers the job keeps. It waits for nothing.

        They are sent with the next step. `loss` becomes the job's training loss.
        """
        with self._member.lock:
            if self._member.closed:
                raise RuntimeError("log() after close()")
            self._logged.add(values)

    @property
    def metrics(self) -> dict[str, float]:
        """The latest mean over the workers of each logged value."""
        return dict(self._member.session.metrics)

    def finish(self, reason: str = "") -> None:
        """Ends every worker's sampler and makes `finishing` true, so that all go on to close()."""
        with self._member.lock:
            self._member.session.finish(str(reason)[:500])

    @property
    def finishing(self) -> bool:
        """Whether some worker has called finish()."""
        return self._member.session.finishing

    def register_state(self, /, **objects: Stateful) -> None:
        """Adds objects to the job's checkpoints, and loads them now if the job has their state."""
        with self._member.lock:
            for name, stateful in objects.items():
                self._saving.registered.add(name, stateful, self.global_step)

    def close(self) -> None:
        """Waits for the other workers to close. The model then holds the job's weights.

        If the script has changed the model since its last step, that becomes the job's model.
        """
        member = self._member
        with member.lock:
            if member.session.over:
                return
            member.check_training("close()")
            self._feed.close()
            member.closed = True
            notes = Notes(self._logged.take_means())
            if self._stepped and member.session.is_leader:
                place = self.global_step, self._feed.position
                notes.state = self._saving.registered.share(*place, now=True)
            try:
                member.weights.check()
                member.weights.gather()
            except JobError as error:
                if member.weights.freed:
                    member.leave(leave_reason(error))
                    raise
                # The job still ends with all that it has learnt.
                with member.handing_over(copying=False) as session:
                    session.close(notes)
                raise
            with member.handing_over() as session:
                if member.machine.index == 0:
                    offer_changes(session, member.weights, self._last_step, bool(self._tables))
                session.close(notes)
            member.after_request()

    def __enter__(self) -> "DistributedOptimizer":
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        """Calls `close` or, after an exception, leaves the job while the other workers go on."""
        if error is None:
            self.close()
        elif not isinstance(error, JobEnded):
            with self._member.lock:
                self._member.leave(leave_reason(error))

    def sampler(self, dataset: Sized, batch_size: int, epochs: int = 1) -> Sampler:
        """Returns a `batch_sampler` of this worker's batches in `epochs` shuffled epochs."""
        counts = {"len(dataset)": len(dataset), "batch_size": batch_size, "epochs": epochs}
        for name, count in counts.items():
            if operator.index(count) < 1:
                raise ValueError(f"{name} must be at least 1, and is {count}")
        return Sampler(self._feed, len(dataset), int(batch_size), int(epochs))

    @contextmanager
    def job_weights(self) -> Iterator[None]:
        """Within the block, the model holds the job's weights without this worker's own changes.

        Those changes, which the job has not published yet, are put back afterwards.
        """
        member = self._member
        if member.showing_replica or member.session.over:
            yield
            return
        member.weights.check()
        member.showing_replica = True
        try:
            # Rebuilding the weights afterwards needs no memory, but it rounds them and averages the
            # script's own changes.
            # A copy would undo the updates that a slow look-up applies within the block.
            exact = not self._tables and (member.machine.size > 1 or any(member.weights.written()))
            with member.replica_over_copy() if exact else member.replica_in_place():
                yield
        finally:
            member.showing_replica = False

    @property
    def progress(self) -> float:
        """The fraction of the sampler's epochs that the job has trained on, from 0 to 1."""
        session = self._member.session
        if self._feed.span is None and self._stepped:
            raise RuntimeError("progress needs optimizer.sampler(); without it, use global_step")
        begin, end = self._feed.span or (0, max(session.samples_wanted, 1))
        return min(max((session.samples_done - begin) / (end - begin), 0.0), 1.0)

    @property
    def global_step(self) -> int:
        """The number of steps that the job has taken, counting one step of every worker as one."""
        return self._member.session.steps

    @property
    def is_leader(self) -> bool:
        """True in one live process. Another worker becomes the leader only if that one is lost."""
        return self._member.session.is_leader and self._member.machine.index == 0

    @property
    def rank(self) -> int:
        """This worker's index among the job's current workers, from 0."""
        return self._member.session.rank

    @property
    def world_size(self) -> int:
        """The number of workers that the job currently has."""
        return self._member.session.world_size

    def __getattr__(self, name: str) -> Any:
        """Forwards the methods by which schedule-free optimizers switch modes."""
        if name in ("train", "eval"):
            return getattr(self._optimizer, name)
        raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._optimizer.zero_grad(set_to_none)
        if self._tables:
            self._tables.drop_gradients()

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        self._optimizer.add_param_group(param_group)
        try:
            self._check_known(self.param_groups[-1]["params"])
        except JobError:
            self.param_groups.pop()
            raise

    def state_dict(self) -> dict[str, Any]:
        return self._optimizer.state_dict()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._optimizer.load_state_dict(state_dict)

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError("a DistributedOptimizer cannot be copied or pickled; use its state_dict()")
