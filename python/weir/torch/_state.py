"""Saves the wrapped optimizer's state when the job is stopped, and loads it on resuming."""

import os
import pickle
from pathlib import Path

import torch

from weir import _core


class StateFile:
    """The file optimizer.pt in a worker's state directory. Failures are logged, and not raised."""

    def __init__(self, folder: str, optimizer: torch.optim.Optimizer) -> None:
        self._path = Path(folder, "optimizer.pt")
        self._optimizer = optimizer

    def _kind(self) -> list[object]:
        groups = self._optimizer.param_groups
        shapes = [list(parameter.shape) for group in groups for parameter in group["params"]]
        return [type(self._optimizer).__name__, shapes]

    def save(self, checkpoint: int) -> None:
        """Saves the state without the settings, which the script and its scheduler control."""
        partial = self._path.with_suffix(".partial")
        try:
            with partial.open("wb") as file:
                state = self._optimizer.state_dict()["state"]
                torch.save([str(checkpoint), self._kind(), state], file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(self._path)
        except (OSError, RuntimeError) as error:
            partial.unlink(missing_ok=True)
            _core.log(True, f"the optimizer's state was not saved in {self._path}: {error}")

    def load(self, checkpoint: int) -> None:
        try:
            saved_at, kind, state = torch.load(self._path, map_location="cpu", weights_only=True)
            if saved_at != str(checkpoint):
                raise ValueError("it is of an earlier stop")
            if kind != self._kind():
                raise ValueError("it is of another optimizer")
            groups = self._optimizer.state_dict()["param_groups"]
            self._optimizer.load_state_dict({"state": state, "param_groups": groups})
        except (OSError, RuntimeError, ValueError, EOFError, pickle.UnpicklingError) as error:
            cause = "it is written by a stop" if isinstance(error, FileNotFoundError) else error
            _core.log(True, f"the optimizer starts afresh, without {self._path}: {cause}")
