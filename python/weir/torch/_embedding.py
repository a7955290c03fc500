"""Embedding and EmbeddingBag, whose rows live on the job's shards."""

import operator
from collections.abc import Callable, Iterable
from itertools import compress
from typing import Any, Literal, Protocol, TypeVar

import torch
from torch.nn import functional

from weir import _core
from weir._errors import JobError

OptimizerName = Literal["sgd", "adagrad", "rowwise_adagrad", "adam"]
_AnyTable = TypeVar("_AnyTable", bound="Table")
_ID_TYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)
# Makes autograd call _Trained.backward, although a table has no parameter.
_ANCHOR = torch.empty(0, requires_grad=True)


# A table, its flat ids, and a row of float32 for each id. Both tensors are on the host, and the
# rows may be some columns of a wider tensor.
TableRows = tuple["Table", torch.Tensor, torch.Tensor]


class Rows(Protocol):
    """Where a model's tables get their rows: from a job, or from files."""

    def look_up(self, wanted: list[TableRows]) -> None:
        """Writes the rows."""

    def add_gradients(self, gradients: list[TableRows]) -> None:
        """Keeps no reference to the tensors."""


def _by_table(tables: list["Table"], ids: torch.Tensor, rows: torch.Tensor) -> list[TableRows]:
    if len(tables) == 1:
        return [(tables[0], ids, rows)]
    columns = rows.split_with_sizes([table.embedding_dim for table in tables], 1)
    return list(zip(tables, ids.view(len(tables), len(rows)), columns, strict=True))


def _read(source: Rows, tables: list["Table"], ids: torch.Tensor) -> torch.Tensor:
    width = sum(table.embedding_dim for table in tables)
    rows = torch.empty(ids.numel() // len(tables), width, dtype=torch.float32, device="cpu")
    source.look_up(_by_table(tables, ids, rows))
    return rows


class _Trained(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, _anchor: torch.Tensor, source: Rows, tables: list["Table"], ids: torch.Tensor
    ) -> torch.Tensor:
        # The ids are copied, because the script may reuse their memory before the backward pass.
        ctx.source, ctx.tables, ctx.ids = source, tables, ids.clone()
        ctx.trained = [table._is_trained for table in tables]
        return _read(source, tables, ids)

    @staticmethod
    def backward(ctx: Any, *gradients: torch.Tensor) -> tuple[None, ...]:
        own = gradients[0].resolve_neg().contiguous()
        if own.data_ptr() == 0:  # zeros without memory, as in the gradient of torch.sgn
            own = torch.zeros(own.shape, dtype=torch.float32, device="cpu")
        ctx.source.add_gradients(list(compress(_by_table(ctx.tables, ctx.ids, own), ctx.trained)))
        return None, None, None, None


def _rows_of(tables: list["Table"], ids: torch.Tensor) -> torch.Tensor:
    """Returns the tables' rows side by side, on the ids' device.

    `ids` has equally many for each table, one table after the other.
    """
    source = tables[0].source
    if source is None or any(table.source is None for table in tables):
        raise JobError(
            "this table has no rows; wrap its model's optimizer in DistributedOptimizer before "
            "the first look-up, or call weir.torch.load_tables. A copy of a model has no rows"
        )
    if any(table.source is not source for table in tables):
        raise ValueError("look_up() takes tables of one model")
    flat = ids.reshape(-1).cpu().contiguous()
    if torch.is_grad_enabled() and any(table._is_trained for table in tables):
        apply: Callable[..., torch.Tensor] = _Trained.apply
        rows = apply(_ANCHOR, source, tables, flat)
    else:
        rows = _read(source, tables, flat)
    return rows.to(ids.device, tables[0]._like.dtype)


def check_ids(ids: object, name: str = "ids") -> torch.Tensor:
    """Returns the ids as int64."""
    if not isinstance(ids, torch.Tensor) or ids.dtype not in _ID_TYPES:
        found = ids.dtype if isinstance(ids, torch.Tensor) else type(ids).__name__
        raise TypeError(
            f"a table's {name} must be a tensor of int64 or narrower integers, not {found}"
        )
    return ids.long()


def _check_whole(name: str, value: int, least: int, most: int) -> int:
    if not least <= operator.index(value) <= most:
        raise ValueError(f"{name} must be from {least} to {most:,}, and is {value}")
    return int(value)


def _check_real(name: str, value: float) -> float:
    if not 0 <= value <= 1e30:
        raise ValueError(f"{name} must be finite, from 0 to 1e30, and is {value}")
    return float(value)


class Table(torch.nn.Module):
    """What Embedding and EmbeddingBag have in common."""

    _like: torch.Tensor

    def __init__(
        self,
        embedding_dim: int,
        *,
        optimizer: OptimizerName = "adagrad",
        lr: float = 0.01,
        init_std: float = 0.01,
        min_count: int = 1,
        max_rows: int | None = None,
    ) -> None:
        super().__init__()
        if optimizer not in _core.ROW_OPTIMIZERS:
            raise ValueError(
                f"optimizer must be one of {', '.join(_core.ROW_OPTIMIZERS)}, not {optimizer!r}"
            )
        self.embedding_dim = _check_whole("embedding_dim", embedding_dim, 1, _core.MAX_ROW_WIDTH)
        self.optimizer = optimizer
        self.lr = lr
        self.init_std = _check_real("init_std", init_std)
        self.min_count = _check_whole("min_count", min_count, 1, _core.MAX_MIN_COUNT)
        self.max_rows = (
            None if max_rows is None else _check_whole("max_rows", max_rows, 256, 10**15)
        )
        self.source: Rows | None = None
        self._frozen = False
        # This follows model.to(), and so gives the type of the rows.
        self.register_buffer("_like", torch.empty(0), persistent=False)

    @property
    def lr(self) -> float:
        """The learning rate, which may be set between steps."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = _check_real("lr", value)

    @property
    def _is_trained(self) -> bool:
        return self.training and not self._frozen

    def requires_grad_(self: _AnyTable, requires_grad: bool = True) -> _AnyTable:
        """Freezes or thaws the rows. The same call on a parent module does not reach them."""
        self._frozen = not requires_grad
        return self

    def extra_repr(self) -> str:
        return f"{self.embedding_dim}, optimizer={self.optimizer!r}, lr={self.lr}"

    def __getstate__(self) -> dict[str, Any]:
        """A copy has no rows, as the model's state_dict has none."""
        return {**vars(self), "source": None}

    def _rows_for(self, ids: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Returns rows on the ids' device, and each id's index in them.

        On a CPU there is one row for each id, in order, and no indices. Any other device finds the
        distinct ids first, so that fewer bytes are copied.
        """
        ids, places = (ids, None) if ids.is_cpu else torch.unique(ids, return_inverse=True)
        return _rows_of([self], ids), places


class Embedding(Table):
    """A table with a row of `embedding_dim` values for any int64 id.

    The shards hold the rows and run `optimizer` on them. An id gets a row of its own once it has
    been in `min_count` batches. Beyond `max_rows`, the rows trained longest ago are evicted.
    """

    def forward(self, ids: torch.Tensor) -> torch.Tensor:
        """Returns the rows, with the shape of `ids` and one more dimension."""
        rows, places = self._rows_for(check_ids(ids))
        if places is None:
            return rows.view(*ids.shape, self.embedding_dim)
        return functional.embedding(places, rows)


class EmbeddingBag(Table):
    """An Embedding that reduces each bag of ids to one row, as torch.nn.EmbeddingBag does."""

    def __init__(
        self,
        embedding_dim: int,
        *,
        mode: Literal["mean", "sum", "max"] = "mean",
        include_last_offset: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(embedding_dim, **options)
        if mode not in ("mean", "sum", "max"):
            raise ValueError(f"mode must be 'mean', 'sum' or 'max', not {mode!r}")
        self.mode = mode
        self.include_last_offset = include_last_offset

    def forward(
        self,
        ids: torch.Tensor,
        offsets: torch.Tensor | None = None,
        per_sample_weights: torch.Tensor | None = None,
    ) -> torch.Tensor:
        """`ids` has a bag in each row, or is flat with `offsets`. An empty bag gives zeros."""
        rows, places = self._rows_for(check_ids(ids))
        places = torch.arange(len(rows)).view(ids.shape) if places is None else places
        if ids.dim() == 2 and ids.shape[1] == 0 and offsets is None:
            return rows.sum(0).expand(len(ids), -1).clone()  # which PyTorch's own bags refuse
        return functional.embedding_bag(
            places,
            rows,
            None if offsets is None else check_ids(offsets, "offsets"),
            mode=self.mode,
            per_sample_weights=per_sample_weights,
            include_last_offset=self.include_last_offset and offsets is not None,
        )


def look_up(pairs: Iterable[tuple[Embedding, torch.Tensor]]) -> torch.Tensor:
    """Returns each table's rows for its ids, joined along the last dimension as by torch.cat.

    All ids must have one shape. It takes one round trip, and one copy to and from a GPU.
    """
    pairs = list(pairs)
    if not pairs or not all(
        isinstance(each, tuple | list) and len(each) == 2 and isinstance(each[0], Embedding)
        for each in pairs
    ):
        raise TypeError("look_up() takes one or more pairs of an Embedding and its ids")
    checked = [check_ids(ids) for _, ids in pairs]
    if len(shapes := {tuple(each.shape) for each in checked}) > 1:
        raise ValueError(f"look_up() needs ids of one shape, and has {sorted(shapes)}")
    rows = _rows_of([table for table, _ in pairs], torch.stack(checked))
    return rows.view(*checked[0].shape, rows.shape[1])


def find_tables(model: torch.nn.Module) -> dict[str, Table]:
    """Returns the model's tables by name, in the order in which the job numbers them."""
    found = {name: each for name, each in model.named_modules() if isinstance(each, Table)}
    return dict(sorted(found.items(), key=lambda item: item[0].encode()))
