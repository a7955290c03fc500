"""A job's traffic by the workers' interface counters, each daemon on a host of its own."""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness import ROOT, Process, report, set_options
from namespaces import Host, hosts


def run_on_hosts(
    job: Path, shards: Sequence[Host], workers: Sequence[Host], order: Sequence[int], folder: Path
) -> Any:
    """Starts the daemons, shards counted first, in `order`, and returns the job's summary."""
    overrides: Mapping[str, object] = {
        "cluster.servers": [f"{host.address}:7070" for host in shards],
        "cluster.workers": len(workers),
        "security.mode": "none",
        "training.threads": 1,
        "output": "out",
    }
    words = [job.resolve(), *set_options(overrides)]
    daemons = [(["server", *words, f"--shard={i}"], host) for i, host in enumerate(shards)]
    daemons += [(["worker", *words], host) for host in workers]
    with ExitStack() as stack:
        started = []
        for command, host in (daemons[i] for i in order):
            started.append(stack.enter_context(Process(command, folder, host.prefix)))
            started[-1].metrics_url()
            time.sleep(0.2)  # it has begun to dial
        for process in started:
            process.succeed()
    return json.loads((folder / "out" / "summary.json").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", type=Path, default=ROOT / "examples" / "fashion.yaml")
    arguments = parser.parse_args()
    sizes = report("check", arguments.job, {})
    count = sizes["shards"] + sizes["workers"]
    order = random.sample(range(count), count)

    with hosts(count) as made, tempfile.TemporaryDirectory() as folder:
        shards, workers = made[: sizes["shards"]], made[sizes["shards"] :]
        summary = run_on_hosts(arguments.job, shards, workers, order, Path(folder))
        sent, received = map(sum, zip(*(host.traffic() for host in workers), strict=True))
    dense = sizes["dense_bytes_per_step"] * sum(worker["steps"] for worker in summary["workers"])
    print(f"started in the order {order}; test accuracy {summary.get('test_accuracy')}")
    print("| Counted | Push ratio | Pull ratio |")
    print("|---|---|---|")
    print(f"| Messages | {summary['push_ratio']:,.0f} | {summary['pull_ratio']:,.0f} |")
    print(f"| Interfaces | {dense / sent:,.0f} | {dense / received:,.0f} |")


if __name__ == "__main__":
    main()
