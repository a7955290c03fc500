"""Gives a model's tables the rows that a job has saved."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path

import torch

from weir import _core
from weir._errors import JobError
from weir.torch._embedding import Table, TableRows, find_tables

Parts = list[tuple[Path, dict[str, str]]]  # files, each with its metadata


class SavedRows:
    """One table's rows from its files. They are read into memory at the first look-up."""

    def __init__(self, table: _core.Table, paths: list[Path]) -> None:
        self.table = table
        self._paths = paths

    @cached_property
    def _loaded(self) -> tuple[torch.Tensor, torch.Tensor, torch.Tensor]:
        """The sorted ids, the index of each one's row, and the rows."""
        from safetensors import safe_open

        def read(path: Path, name: str) -> torch.Tensor:
            with safe_open(path, "pt") as file:
                found: torch.Tensor = file.get_tensor(name)
            return found

        ids = [read(path, "ids") for path in self._paths]
        rows = torch.empty(sum(map(len, ids)), self.table.width, dtype=torch.float32, device="cpu")
        for path, part in zip(self._paths, rows.split(list(map(len, ids))), strict=True):
            part.copy_(read(path, "rows"))
        ordered, places = torch.cat(ids).sort()
        return ordered, places, rows

    def load(self) -> None:
        _ = self._loaded

    def look_up(self, ids: torch.Tensor) -> torch.Tensor:
        ordered, places, rows = self._loaded
        out = rows.new_empty(len(ids), self.table.width)
        self.table.draw(ids.data_ptr(), len(ids), out.data_ptr())
        if len(ordered) > 0:
            nearest = torch.searchsorted(ordered, ids).clamp_(max=len(ordered) - 1)
            known = ordered[nearest] == ids
            out[known] = rows[places[nearest[known]]]
        return out


class SavedTables:
    """The saved rows of all tables of a model."""

    def __init__(self, rows: dict[Table, SavedRows]) -> None:
        self.rows = rows

    def look_up(self, wanted: list[TableRows]) -> None:
        for table, ids, out in wanted:
            out.copy_(self.rows[table].look_up(ids))

    def add_gradients(self, gradients: list[TableRows]) -> None:
        name = self.rows[gradients[0][0]].table.name
        raise JobError(
            f"table {name} has its rows from files, and only a job can train them; "
            "call eval() on it"
        )


def _list_parts(folder: Path) -> dict[str, Parts]:
    """Returns the folder's files by their table's key in the metadata."""
    from safetensors import SafetensorError, safe_open

    parts: dict[str, Parts] = defaultdict(list)
    for path in sorted(folder.glob("*.safetensors")):
        try:
            with safe_open(path, "pt") as file:
                metadata = file.metadata() or {}
        except (SafetensorError, OSError) as error:
            raise JobError(f"{path} cannot be read: {error}") from None
        for key in metadata:
            if key.startswith(_core.TABLE_PREFIX) and "part" in metadata:
                parts[key].append((path, metadata))
    return parts


def open_tables(
    folder: str | os.PathLike[str], tables: dict[str, Table], checkpoint: int = 0
) -> SavedTables:
    """Finds these tables' files, which must be complete and of this `checkpoint` (0: any one)."""
    parts = _list_parts(Path(folder))
    if not parts:
        raise JobError(f"{folder} has no tables; a job writes them to OUTPUT/tables when it ends")
    for key in parts:
        if (name := key.removeprefix(_core.TABLE_PREFIX)) not in tables:
            raise JobError(f"{folder} has table {name}, which the model lacks")
    origins = {metadata.get("checkpoint") for own in parts.values() for _, metadata in own}
    if len(origins | ({f"{checkpoint:016x}"} if checkpoint else set())) > 1:
        raise JobError(f"{folder} has files of another run, or of another end of this one")
    opened = {}
    for name, module in tables.items():
        key = _core.TABLE_PREFIX + name
        if not (own := parts[key]):
            raise JobError(f"{folder} lacks table {name}")
        numbers = [metadata["part"] for _, metadata in own]
        if numbers != list(map(str, range(len(own)))) or own[-1][1].get("last") != "true":
            raise JobError(f"{folder} does not have each file of table {name} exactly once")
        table = _core.Table(key, own[0][1][key])
        if table.width != (width := module.embedding_dim):
            raise JobError(
                f"{folder} has rows of {table.width} for table {name}, and not of {width}"
            )
        opened[module] = SavedRows(table, [path for path, _ in own])
    return SavedTables(opened)


def load_tables(model: torch.nn.Module, folder: str | os.PathLike[str]) -> None:
    """Loads the `tables` folder of a job's output into `model`, for look-ups without a job.

    An id that has no row gets the values that it had in the job. It needs the safetensors package.
    """
    tables = find_tables(model)
    saved = open_tables(folder, tables)
    for rows in saved.rows.values():
        rows.load()
    for table in tables.values():
        table.source = saved
