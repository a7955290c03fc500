"""Lets a benchmark start its own module again, as a worker that runs in another folder."""

import os

from tests.harness.paths import ROOT
from tests.harness.processes import script_environment


def worker_environment() -> dict[str, str]:
    """Returns an environment that has one OpenMP thread and can import `bench` and `weir`."""
    environment = script_environment()
    path = os.pathsep.join([environment["PYTHONPATH"], str(ROOT)])
    return environment | {"PYTHONPATH": path, "OMP_NUM_THREADS": "1"}
