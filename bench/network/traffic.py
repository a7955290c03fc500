"""Counts a job's traffic on the workers' interfaces, with a host for each daemon. Needs root."""

import argparse
import random
import tempfile
from pathlib import Path

from tests.harness.host_runs import run_on_hosts
from tests.harness.namespaces import hosts
from tests.harness.paths import ROOT
from tests.harness.processes import report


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
