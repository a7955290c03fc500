"""DistributedOptimizer, which connects a PyTorch training loop to a Weir job."""

import operator
import os
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import contextmanager
from types import TracebackType
from typing import Any

import torch
from torch.optim import Optimizer

from weir import _core
from weir._errors import JobEnded, JobError
from weir._options import read_options
from weir.torch._adjust import MomentumCap, NoiseGain, Rule, applied
from weir.torch._member import Member, leave_reason
from weir.torch._sampler import Feed, Sampler
from weir.torch._state import StateFile
from weir.torch._weights import Weights, all_finite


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
    batch. By default it is on whenever the job caps momentum.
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
    ) -> None:
        if not isinstance(optimizer, Optimizer) or not isinstance(model, torch.nn.Module):
            found = f"{type(optimizer).__name__} and {type(model).__name__}"
            raise TypeError(f"expected an optimizer and a module, found {found}")
        if isinstance(optimizer, DistributedOptimizer):
            raise TypeError("the optimizer is a DistributedOptimizer already")
        # The base class's constructor sets up its hooks, but also assigns the three properties. A
        # temporary optimizer takes those assignments, so that the real one is not changed.
        placeholder = [torch.empty(0)]
        self._optimizer = Optimizer(placeholder, {})
        self._known = {id(placeholder[0])}
        super().__init__(placeholder, {})
        self._optimizer = optimizer

        options = read_options(job)
        weights = Weights(model)
        self._known = {id(parameter) for parameter in model.parameters()}
        self._check_known(self._parameters())
        self._member = member = Member(weights, options)
        self._feed = Feed(member, self._parameters)
        cap = member.session.momentum_cap
        self._rules: list[Rule] = [] if cap is None else [MomentumCap(optimizer, cap)]
        self._gain: NoiseGain | None = None
        if (cap is not None if adjust_rate is None else adjust_rate) and NoiseGain.suits(optimizer):
            self._gain = NoiseGain(optimizer)
            self._rules.append(self._gain)
        self._stepped = False
        if weights.left_out:
            names = ", ".join(weights.left_out)
            _core.log(True, f"neither parameters nor buffers, so not shared or saved: {names}")
        with member.handing_over() as session:
            session.join()
        member.end_if_over()
        if options.state_dir:
            file = StateFile(options.state_dir, optimizer)
            if session.loaded_checkpoint:
                file.load(session.loaded_checkpoint)
            member.on_stop = lambda: file.save(session.final_checkpoint)

    def _parameters(self) -> Iterator[torch.Tensor]:
        return (parameter for group in self.param_groups for parameter in group["params"])

    def _check_known(self, parameters: Iterable[torch.Tensor]) -> None:
        for parameter in parameters:
            if id(parameter) not in self._known:
                raise JobError(
                    f"the optimizer has a parameter of shape {list(parameter.shape)} that is not "
                    "in the model; pass a module that holds them all, such as a ModuleDict"
                )

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Takes the wrapped optimizer's step and pushes the change in the weights.

        Returns when the job's consistency mode allows the next step. If a gradient or a buffer is
        not finite, the step is skipped.
        """
        member, loss = self._member, None
        with member.lock:
            member.check_training("step()")
            used = self._feed.take_used()
            gradients = [each.grad for each in self._parameters() if each.grad is not None]
            # A closure makes its own gradients, so only its result can be checked.
            taken = closure is not None or all_finite(gradients + member.weights.buffers())
            if taken:
                if self._gain:
                    self._gain.observe(list(self._parameters()), member.session.share)
                with applied(self._rules, self.param_groups):
                    loss = self._optimizer.step(closure) if closure else self._optimizer.step()
            if closure is not None:
                taken = all_finite([*self._parameters(), *member.weights.buffers()])
            self._stepped = True
            with member.handing_over() as session:
                session.step(taken, used)
            member.end_if_over()
        return loss

    def close(self) -> None:
        """Waits for the other workers to close. The model then holds the job's weights."""
        member = self._member
        with member.lock:
            if member.session.over:
                return
            member.check_training("close()")
            self._feed.close()
            member.closed = True
            with member.handing_over() as session:
                session.close()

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
        keep_changes = all_finite(member.weights.buffers())
        with member.handing_over() as session:
            session.show_replica(keep_changes)
        member.showing_replica = True
        try:
            yield
        finally:
            member.showing_replica = False
            with member.handing_over() as session:
                session.hide_replica()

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
        """True on one live worker. If that worker is lost, another becomes the leader."""
        return self._member.session.is_leader

    @property
    def rank(self) -> int:
        """This worker's index among the job's current workers, from 0."""
        return self._member.session.rank

    @property
    def world_size(self) -> int:
        """The number of workers that the job currently has."""
        return self._member.session.world_size

    def zero_grad(self, set_to_none: bool = True) -> None:
        self._optimizer.zero_grad(set_to_none)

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
