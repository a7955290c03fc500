"""Runs a function as several workers, each in a forked process."""

import multiprocessing
import pickle
import tempfile
from collections.abc import Callable
from contextlib import ExitStack
from multiprocessing.connection import wait
from pathlib import Path
from typing import TypeVar

import torch._dynamo  # noqa: F401  # an optimizer imports this, which takes seconds in each worker

T = TypeVar("T")


def in_workers(count: int, work: Callable[[int], T]) -> list[T]:
    """Returns `work(rank)` for each rank. If one fails, the others are killed."""
    fork = multiprocessing.get_context("fork")
    with tempfile.TemporaryDirectory() as folder, ExitStack() as stack:

        def run(rank: int) -> None:
            Path(folder, str(rank)).write_bytes(pickle.dumps(work(rank)))

        running = {}
        for rank in range(count):
            worker = fork.Process(target=run, args=(rank,))
            worker.start()
            stack.callback(worker.kill)
            running[worker.sentinel] = worker
        while running:
            if not (ended := wait(running, timeout=3600)):
                raise TimeoutError("the workers have run for an hour")
            for worker in [running[key] for key in running if key in ended]:
                del running[worker.sentinel]
                worker.join()
                if worker.exitcode != 0:
                    raise RuntimeError("a worker has failed")
        return [pickle.loads(Path(folder, str(rank)).read_bytes()) for rank in range(count)]
