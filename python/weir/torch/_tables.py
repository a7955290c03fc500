"""Connects a model's tables to a job."""

from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import torch

from weir._errors import JobEnded, JobError
from weir.torch._embedding import Table, TableRows, check_ids
from weir.torch._member import Member
from weir.torch._table_files import SavedTables, open_tables

_Ids = tuple[int, int, int]


def check_for_job(tables: dict[str, Table], processes: int) -> None:
    if tables and processes > 1:
        raise JobError("a model with tables needs one worker for each GPU, without torchrun")
    for name, table in tables.items():
        if isinstance(table.source, SavedTables):
            raise JobError(
                f"table {name} has rows from load_tables, which a job cannot start from; to train "
                "them further, resume their job or pass its checkpoint to --resume-from"
            )


class JobTables:
    """The tables of one worker."""

    def __init__(self, tables: dict[str, Table], member: Member, output: str) -> None:
        self._tables = tables
        self._numbers = {table: number for number, table in enumerate(tables.values())}
        self._member = member
        self._folder = Path(output, "tables").absolute()
        for table in tables.values():
            table.source = self

    def _ids_for_core(self, table: Table, ids: torch.Tensor) -> _Ids:
        return self._numbers[table], ids.data_ptr(), ids.numel()

    def _rows_for_core(
        self, table: Table, ids: torch.Tensor, rows: torch.Tensor
    ) -> tuple[_Ids, int, int]:
        return self._ids_for_core(table, ids), rows.data_ptr(), rows.stride(0)

    def look_up(self, wanted: list[TableRows]) -> None:
        member = self._member
        arrays = [self._rows_for_core(*each) for each in wanted]
        with member.lock:
            if len(arrays) > 1:
                member.session.prefetch([ids for ids, _, _ in arrays], False)
            for rows in arrays:
                if not member.session.try_look_up(rows) and not member.session.over:
                    with member.keeping_shown_replica(), member.handing_over() as session:
                        session.look_up(rows)
                    member.after_request()
            if not member.session.over:
                return
            if not member.closed:
                raise JobEnded(0)
        self._saved.look_up(wanted)

    def add_gradients(self, gradients: list[TableRows]) -> None:
        arrays = [self._rows_for_core(*each) for each in gradients]
        with self._member.lock:
            self._member.session.add_row_gradients(arrays)

    def drop_gradients(self) -> None:
        with self._member.lock:
            self._member.session.drop_row_gradients()

    @cached_property
    def _saved(self) -> SavedTables:
        try:
            return open_tables(
                self._folder, self._tables, self._member.session.final_checkpoint or -1
            )
        except JobError as error:
            raise JobError(
                f"the job has ended, so its tables answer from the files of shard 0, but {error}. "
                "On another machine, look rows up before close(), or copy that folder and call "
                "weir.torch.load_tables"
            ) from None

    def prefetch(self, ids: Mapping[Any, torch.Tensor], next_step: bool) -> None:
        if not isinstance(ids, Mapping) or any(table not in self._numbers for table in ids):
            raise ValueError("prefetch() takes a mapping from tables of the model to their ids")
        flat = [check_ids(each).cpu().contiguous() for each in ids.values()]
        wanted = [self._ids_for_core(*each) for each in zip(ids, flat, strict=True)]
        with self._member.lock:
            self._member.session.prefetch(wanted, next_step)

    def encode_gradients(self) -> bool:
        """Makes the gradients part of the session's next step. Returns whether they are finite."""
        return self._member.session.encode_rows([table.lr for table in self._numbers])
