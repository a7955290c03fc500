"""Trains any PyTorch model on Weir. docs/pytorch.md is the manual."""

try:
    import torch as _torch  # noqa: F401
except ModuleNotFoundError as error:
    if error.name != "torch":
        raise
    message = "weir.torch needs PyTorch; install it with: pip install 'weir-train[torch]'"
    raise ModuleNotFoundError(message, name="torch") from None

from weir.torch._describe import describe
from weir.torch._embedding import Embedding, EmbeddingBag, look_up
from weir.torch._files import load_weights
from weir.torch._optimizer import DistributedOptimizer
from weir.torch._table_files import load_tables

__all__ = [
    "DistributedOptimizer",
    "Embedding",
    "EmbeddingBag",
    "describe",
    "load_tables",
    "load_weights",
    "look_up",
]
