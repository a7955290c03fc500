"""Compares the consistency modes with two workers, one of which is paused 80% of the time."""

import argparse
import json
import os
import signal
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from tests.harness.paths import ROOT
from tests.harness.processes import Process, free_addresses, set_options

RUN_SECONDS = 0.005
PAUSE_SECONDS = 4 * RUN_SECONDS


def train(job: Path, mode: str) -> Any:
    overrides = {
        "cluster.servers": free_addresses(1),
        "cluster.workers": 2,
        "consistency.mode": mode,
        "training.epochs": 2,
        # A step then takes longer than RUN_SECONDS, so the pauses slow every step alike.
        "training.batch_size": 512,
        "training.threads": 1,
        "output": "out",
    }
    words = [job.resolve(), *set_options(overrides)]
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        commands = [["server", *words], ["worker", *words, "--name=fast"], ["worker", *words]]
        server, fast, slow = (stack.enter_context(Process(c, Path(name))) for c in commands)
        slow.metrics_url()
        while server.popen.poll() is None:
            for number, seconds in ((signal.SIGSTOP, PAUSE_SECONDS), (signal.SIGCONT, RUN_SECONDS)):
                os.kill(slow.popen.pid, number)
                time.sleep(seconds)
        for process in (server, fast, slow):
            process.succeed()
        return json.loads((Path(name) / "out" / "summary.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, default=ROOT / "examples" / "fashion.yaml")
    job = parser.parse_args().job
    print("| Mode | Steps, fast and slow | Fast worker waits | Greatest staleness | Samples/s |")
    print("|---|---|---|---|---|")
    for mode in ("sync", "ssp", "async"):
        summary = train(job, mode)
        fast, slow = sorted(summary["workers"], key=lambda worker: worker["name"] != "fast")
        print(
            f"| `{mode}` | {fast['steps']}, {slow['steps']} "
            f"| {fast['wait_seconds']:.1f} s of {summary['train_seconds']:.1f} "
            f"| {summary['max_staleness']} | {summary['samples_per_second']:,.0f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
