"""Weir's Python package. `weir.torch` trains a PyTorch model on Weir's servers."""

from weir._errors import Error, JobEnded, JobError

__all__ = ["Error", "JobEnded", "JobError"]
