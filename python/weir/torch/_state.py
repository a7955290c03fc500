"""Keeps a script's optimizer and registered state in the worker's state directory."""

import copy
import os
import threading
from pathlib import Path
from typing import Any

import torch

from weir import _core
from weir.torch._registered import LOAD_ERRORS

_KEPT = 2  # periodic files of each kind; the newest may belong to a checkpoint that failed
_WAIT_SECONDS = 60


def _copy_to_host(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return value.detach().to("cpu", copy=True)
    if isinstance(value, dict):
        same_kind = copy.copy(value)
        same_kind.update((key, _copy_to_host(item)) for key, item in value.items())
        return same_kind
    if type(value) in (list, tuple):
        return type(value)(map(_copy_to_host, value))
    return copy.deepcopy(value)


class StateFiles:
    """One kind of state, such as "optimizer". Failures are logged, and not raised.

    KIND.pt is written when the job stops or finishes, and KIND-RUN-CHECKPOINT.pt at each periodic
    checkpoint. A file holds the checkpoint's id, `form` and the state. State of another form is not
    loaded.
    """

    def __init__(self, folder: str, kind: str, run: int) -> None:
        self._folder = Path(folder)
        self._kind = kind
        self._run = run
        self._writer: threading.Thread | None = None

    def _periodic_path(self, checkpoint: int) -> Path:
        return self._folder / f"{self._kind}-{self._run:x}-{checkpoint:x}.pt"

    def _newest_first(self, pattern: str) -> list[Path]:
        return sorted(self._folder.glob(pattern), key=lambda path: -path.stat().st_mtime_ns)

    def save_final(self, checkpoint: int, form: object, state: Any) -> None:
        if self._writer is not None:
            self._writer.join(_WAIT_SECONDS)
        self._write(self._folder / f"{self._kind}.pt", [str(checkpoint), form, state])

    def save_periodic(self, checkpoint: int, form: object, state: Any) -> None:
        """Copies the state and writes it in the background, unless the last is still on its way."""
        if self._writer is not None and self._writer.is_alive():
            return
        content = [str(checkpoint), form, _copy_to_host(state)]
        arguments = self._periodic_path(checkpoint), content
        self._writer = threading.Thread(target=self._write, args=arguments)
        self._writer.start()

    def _write(self, path: Path, content: list[Any]) -> None:
        partial = self._folder / f"{self._kind}.partial"
        try:
            with partial.open("wb") as file:
                torch.save(content, file)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            for old in self._newest_first(f"{self._kind}-*.pt")[_KEPT:]:
                old.unlink()
        except LOAD_ERRORS as error:
            partial.unlink(missing_ok=True)
            _core.log(True, f"the {self._kind} state was not saved in {path}: {error}")

    def load(self, checkpoint: int, form: object, *, exactly: bool) -> Any:
        """Returns the state at that checkpoint or, unless `exactly`, the run's newest, or None."""
        paths = self._newest_first(f"{self._kind}-{self._run:x}-*.pt")
        own = self._periodic_path(checkpoint)
        paths = [own] * (own in paths) + [path for path in paths if path != own and not exactly]
        final = self._folder / f"{self._kind}.pt"
        for path in [final, *paths] if checkpoint and final.exists() else paths:
            try:
                saved_at, saved_form, state = torch.load(
                    path, map_location="cpu", weights_only=True
                )
                if saved_form != form:
                    raise ValueError(f"it is of another {self._kind}")
            except LOAD_ERRORS as error:
                _core.log(True, f"{path} is not used: {error}")
                continue
            if path != final or saved_at == str(checkpoint):
                return state
        return None
