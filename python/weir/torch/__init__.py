"""Trains any PyTorch model on Weir. docs/pytorch.md is the manual."""

from weir.torch._describe import describe
from weir.torch._files import load_weights
from weir.torch._optimizer import DistributedOptimizer

__all__ = ["DistributedOptimizer", "describe", "load_weights"]
