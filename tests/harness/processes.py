"""Starts Weir's processes for benchmarks and tests."""

import json
import os
import random
import re
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tests.harness.paths import BIN, WEIR

T = TypeVar("T")
_PORTS = iter(random.sample(range(15000, 32000), 17000))  # no port is returned twice


def set_options(overrides: Mapping[str, object]) -> list[str]:
    """Turns job keys and their values into `--set` flags."""
    return [f"--set={key}={json.dumps(value)}" for key, value in overrides.items()]


def script_environment(bin: Path = BIN) -> dict[str, str]:
    """Returns this process's environment, with the build's Python package on PYTHONPATH."""
    paths = [str(bin.parent / "python"), *filter(None, [os.environ.get("PYTHONPATH")])]
    return {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}


class CommandError(RuntimeError):
    """A `weir` command has failed. `summary` is that of the job it ran, or empty if it ran none."""

    def __init__(self, message: str, exit_status: int, summary: Mapping[str, Any]) -> None:
        super().__init__(message)
        self.exit_status = exit_status
        self.summary = summary


def report(command: str, job: Path, overrides: Mapping[str, object], *options: str) -> Any:
    """Runs `weir COMMAND JOB --json` in a scratch folder, and returns what it reports."""
    with tempfile.TemporaryDirectory() as folder:
        words = [WEIR, command, str(job.resolve()), "--json", *set_options(overrides), *options]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=3600)
        if done.returncode != 0:
            written = next(Path(folder).rglob("summary.json"), None)
            summary = json.loads(written.read_text()) if written else {}
            raise CommandError(done.stderr, done.returncode, summary)
    return json.loads(done.stdout)


def free_addresses(count: int) -> list[str]:
    """Returns loopback addresses that nothing listens on.

    Their ports are below the range that Linux assigns by itself, so that no metrics server takes
    one before the caller uses it.
    """
    addresses: list[str] = []
    for port in _PORTS:
        with suppress(OSError), socket.create_server(("127.0.0.1", port)):
            addresses.append(f"127.0.0.1:{port}")
        if len(addresses) == count:
            return addresses
    raise OSError("no port is free")


def wait_for(condition: Callable[[], T | None], seconds: float = 60) -> T:
    """Returns the first true value of `condition`, or raises TimeoutError after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(f"still waiting after {seconds} s")
        time.sleep(0.02)
    return value


def children(pid: int) -> list[int]:
    return list(map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split()))


def alive(pid: int) -> bool:
    """Returns whether the process exists and is not a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rsplit(") ", 1)[1][0] != "Z"
    except (FileNotFoundError, ProcessLookupError):
        return False


def peak_bytes(pid: int) -> int:
    """Returns the peak resident memory of a process so far, or 0 for a zombie."""
    found = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


class Process:
    """A `weir` process in the background. Leaving its `with` block kills it.

    `words` are its arguments and `folder` is its working directory. `prefix` is a command that
    starts it, such as `mpirun`. Its standard output and standard error both go to `log`.
    `bin` is the folder of the build to run.
    """

    def __init__(
        self, words: Sequence[object], folder: Path, prefix: Sequence[str] = (), bin: Path = BIN
    ) -> None:
        descriptor, name = tempfile.mkstemp(suffix=".log", dir=folder)
        self._log = Path(name)
        self.peak_bytes = 0
        self.popen = subprocess.Popen(
            [*prefix, str(bin / "weir"), *map(str, words)],
            cwd=folder,
            stdout=descriptor,
            stderr=descriptor,
            env=script_environment(bin),
        )
        os.close(descriptor)

    def __enter__(self) -> "Process":
        return self

    def __exit__(self, *_: object) -> None:
        self.popen.kill()
        self.popen.wait()

    @property
    def log(self) -> str:
        return self._log.read_text(errors="replace")

    def children(self) -> list[int]:
        return children(self.popen.pid)

    def metrics_url(self) -> str:
        """Waits until the process has logged its metrics server, and returns the base URL."""
        return wait_for(lambda: re.search(r"metrics at (\S+)/metrics", self.log))[1]

    def wait(self, seconds: float = 60) -> int:
        """Returns the exit status, and sets `peak_bytes` to the peak resident memory.

        Linux counts the memory that this Python process had at the start towards that peak.
        """

        def reaped() -> bool:
            pid, status, usage = os.wait4(self.popen.pid, os.WNOHANG)
            if pid != 0:
                self.popen.returncode = os.waitstatus_to_exitcode(status)
                self.peak_bytes = usage.ru_maxrss * 1024
            return pid != 0

        if self.popen.returncode is None:
            wait_for(reaped, seconds)
        return int(self.popen.returncode)

    def succeed(self, seconds: float = 3600) -> None:
        """Waits for the process, and raises an error with its log unless it exits with 0."""
        if self.wait(seconds) != 0:
            raise RuntimeError(self.log)
