"""Chooses the device on which the client keeps its arrays and selects each push."""

from collections.abc import Iterable
from pathlib import Path

import torch

import weir
from weir import _core

LIBRARIES = str(Path(weir.__file__).parent / "lib")


def client_device(devices: Iterable[torch.device]) -> torch.device:
    """Returns the first GPU among the tensors' devices if Weir's kernels run there, or the CPU."""
    gpu = next((each for each in devices if each.type == "cuda"), None)
    if gpu is None:
        return torch.device("cpu")
    with torch.cuda.device(gpu):
        problem = _core.gpu_problem(LIBRARIES, gpu.index)
    if not problem:
        return gpu
    _core.log(
        True,
        f"Weir's kernels cannot run on {gpu}, so every step copies the weights to host memory "
        f"and back, which is slower: {problem}",
    )
    return torch.device("cpu")
