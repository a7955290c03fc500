"""Connects a model's tables to a job."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from weir._errors import JobEnded, JobError
from weir.torch._embedding import Table, check_ids
from weir.torch._member import Member
from weir.torch._table_files import SavedRows, open_tables


def check_for_job(tables: dict[str, Table], processes: int) -> None:
    if tables and processes > 1:
        raise JobError("a model with tables needs one worker for each GPU, without torchrun")
    for name, table in tables.items():
        if isinstance(table.source, SavedRows):
            raise JobError(
                f"table {name} has rows from load_tables, which a job cannot start from; to train "
                "them further, resume their job or pass its checkpoint to --resume-from"
            )


class JobTables:
    """The tables of one worker, and the gradients of its present step."""

    def __init__(self, tables: dict[str, Table], member: Member, output: str) -> None:
        self._tables = list(tables.values())
        self._names = list(tables)
        self._numbers = {id(table): number for number, table in enumerate(self._tables)}
        self._member = member
        self._folder = Path(output, "tables").absolute()
        self.gradients: list[tuple[int, torch.Tensor, torch.Tensor]] = []
        for number, table in enumerate(self._tables):
            table.source = _JobRows(self, number)

    def look_up(self, number: int, ids: torch.Tensor, training: bool) -> torch.Tensor:
        member = self._member
        width = self._tables[number].embedding_dim
        out = torch.empty(len(ids), width, dtype=torch.float32, device="cpu")
        wanted = number, ids.data_ptr(), len(ids)
        with member.lock:
            if member.session.try_look_up(wanted, out.data_ptr()):
                return out
            if not member.session.over:
                with member.keeping_shown_replica(), member.handing_over() as session:
                    session.look_up(wanted, out.data_ptr())
                member.after_request()
            if not member.session.over:
                return out
            if not member.closed:
                raise JobEnded(0)
        return self._saved[self._names[number]].look_up(ids, training)

    @cached_property
    def _saved(self) -> dict[str, SavedRows]:
        widths = {
            name: table.embedding_dim for name, table in zip(self._names, self._tables, strict=True)
        }
        try:
            return open_tables(self._folder, widths, self._member.session.final_checkpoint or -1)
        except JobError as error:
            raise JobError(
                f"the job has ended, so its tables answer from the files of shard 0, but {error}. "
                "On another machine, look rows up before close(), or copy that folder and call "
                "weir.torch.load_tables"
            ) from None

    def prefetch(self, ids: Mapping[Any, torch.Tensor], next_step: bool) -> None:
        if not isinstance(ids, Mapping) or any(id(table) not in self._numbers for table in ids):
            raise ValueError("prefetch() takes a mapping from tables of the model to their ids")
        flat = [check_ids(each).reshape(-1).cpu().contiguous() for each in ids.values()]
        wanted = [
            (self._numbers[id(table)], each.data_ptr(), len(each))
            for table, each in zip(ids, flat, strict=True)
        ]
        with self._member.lock:
            self._member.session.prefetch(wanted, next_step)

    def encode_gradients(self) -> bool:
        """Gives the session the gradients for its next step. Returns whether they are finite."""
        gradients, self.gradients = self.gradients, []
        return self._member.session.encode_rows(
            [
                ((number, ids.data_ptr(), len(ids)), values.data_ptr(), self._tables[number].lr)
                for number, ids, values in gradients
            ]
        )


@dataclass
class _JobRows:
    job: JobTables
    number: int

    def look_up(self, ids: torch.Tensor, training: bool) -> torch.Tensor:
        return self.job.look_up(self.number, ids, training)

    def add_gradient(self, ids: torch.Tensor, gradient: torch.Tensor) -> None:
        self.job.gradients.append((self.number, ids, gradient))
