"""Decides when a script's optimizer and registered objects are saved and restored."""

import torch

from weir import _core
from weir.torch._member import Member
from weir.torch._registered import Registered, decode
from weir.torch._state import StateFiles


class ScriptState:
    """Restores the optimizer when it is made, which must be just after joining the job.

    The optimizer's settings are neither saved nor restored, because the script controls them.
    """

    def __init__(self, member: Member, optimizer: torch.optim.Optimizer, folder: str) -> None:
        self._member = member
        self._optimizer = optimizer
        self._saves = bool(folder) and member.machine.index == 0
        session = member.session
        self._optimizer_files = StateFiles(folder, "optimizer", session.run_id)
        self._registered_files = StateFiles(folder, "registered", session.run_id)
        self._periodic = 0
        self._resets = session.optimizer_resets
        own = None, None
        if self._saves and session.steps > 0:
            checkpoint, exactly = session.loaded_checkpoint, session.rewound
            own = (
                self._optimizer_files.load(checkpoint, self._form(), exactly=exactly),
                self._registered_files.load(checkpoint, None, exactly=exactly),
            )
        state, snapshot = member.machine.from_first(own)
        if state is not None:
            groups = optimizer.state_dict()["param_groups"]
            optimizer.load_state_dict({"state": state, "param_groups": groups})
        elif self._saves and session.loaded_checkpoint and session.steps > 0:
            _core.log(True, f"the optimizer starts afresh, because {folder} has no state for it")
        snapshots = [snapshot, decode(session.shared_state)]
        self.registered = Registered([each for each in snapshots if each is not None])

    def _form(self) -> list[object]:
        groups = self._optimizer.param_groups
        shapes = [list(parameter.shape) for group in groups for parameter in group["params"]]
        return [type(self._optimizer).__name__, shapes]

    def reset_optimizer(self) -> None:
        """Empties the optimizer's state, such as its momentum."""
        if isinstance(self._optimizer, torch.optim.Adagrad):  # which makes its state only once
            for state in self._optimizer.state.values():
                state["step"].zero_()
                state["sum"].fill_(self._optimizer.defaults["initial_accumulator_value"])
        else:
            self._optimizer.state.clear()

    def save_if_due(self, step: int, position: int) -> None:
        """Call after each request. `step` and `position` are those of a Snapshot."""
        session = self._member.session
        if session.optimizer_resets != self._resets:
            self._resets = session.optimizer_resets
            self.reset_optimizer()
        if session.over and session.final_checkpoint:
            checkpoint, save = session.final_checkpoint, StateFiles.save_final
        elif session.periodic_checkpoint != self._periodic:
            checkpoint, save = session.periodic_checkpoint, StateFiles.save_periodic
            self._periodic = checkpoint
        else:
            return
        if self._saves:
            state = self._optimizer.state_dict()["state"]
            save(self._optimizer_files, checkpoint, self._form(), state)
        if self._saves and self.registered.objects:
            save(self._registered_files, checkpoint, None, self.registered.capture(step, position))
