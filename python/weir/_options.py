"""A worker's settings, which `weir run` and `weir worker` pass to a script's environment."""

import json
import os
from dataclasses import dataclass, field

from weir._errors import JobError


@dataclass
class Options:
    job: str
    overrides: list[str] = field(default_factory=list)
    snapshot: str = ""  # a file with the job's text as it was when `weir run` began
    name: str = ""
    state_dir: str = ""
    trace: str = ""
    metrics_host: str = "127.0.0.1"
    metrics_port: int = 0
    log_level: str = "info"
    log_format: str = "text"
    # Whether `weir run` or `weir worker` started the script.
    launched: bool = False
    # Whether torchrun started that command, as opposed to the command starting torchrun.
    inside_torchrun: bool = False


def has_job() -> bool:
    """Whether the environment names a job, as it does under `weir run` and `weir worker`."""
    return bool(os.environ.get("WEIR_JOB"))


def read_options(job: str | os.PathLike[str] | None) -> Options:
    """Reads the options from the environment.

    If Weir started the script, its job file overrides `job`, because the servers run that file.
    """
    launched = os.environ.get("WEIR_OPTIONS")
    named = os.environ.get("WEIR_JOB")
    path = named if named and (launched or job is None) else job
    if path is None:
        raise JobError("no job is given: pass job=, or start the script with `weir run JOB -- ...`")
    given = json.loads(launched or "{}")
    known = {key: given[key] for key in given.keys() & Options.__annotations__.keys()}
    return Options(os.fspath(path), **known, launched=bool(launched))
