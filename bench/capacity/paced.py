"""Simulates eight GPU workers of GPT-2 small on two real shards and 1 Gbit/s links. Needs root.

The workers replay real pushes and sleep for each step. The result is the part of their time that
they sleep, which stands for the time that a GPU would be busy.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import product
from pathlib import Path

from bench.support.rerun import worker_environment
from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.host_runs import cluster_settings
from tests.harness.namespaces import Host, hosts, shape
from tests.harness.paths import BIN, ROOT, WEIR, released_bin
from tests.harness.processes import Process, set_options, wait_for
from tests.harness.tcp_relay import Relay

JOB = ROOT / "bench" / "wide.yaml"  # only its settings count; the recording brings the shapes
WORKERS = 8
SHARDS = 2
STEP_SECONDS = 0.15
LINK = 1e9
WARM_STEPS = 8
METRICS_PORT = 9100
# Each mode with the round trip at which it is measured.
MODES = {
    "`sync`": ({"mode": "sync"}, 0.0),
    "`ssp` 1, 50 ms": ({"mode": "ssp", "staleness": 1}, 0.05),
}


def recording(ratio: int) -> Path:
    """Returns the folder of the pushes at this ratio, which are recorded on first use."""
    cache = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"))
    folder = cache / "weir" / f"gpt2-pushes-{ratio}"
    if (folder / "index.json").exists():
        return folder
    folder.mkdir(parents=True, exist_ok=True)
    job = {"cluster": {"servers": SHARDS}, "compression": {"ratio": ratio}}
    script = [sys.executable, "-m", "bench.capacity.record_gpt2", str(folder)]
    environment = worker_environment() | {"OMP_NUM_THREADS": str(os.cpu_count())}
    with tempfile.TemporaryDirectory() as name:
        Path(name, "job.yaml").write_text(json.dumps(job))
        words = [WEIR, "run", "job.yaml", "--", *script]
        subprocess.run(
            words, cwd=name, env=environment, check=True, capture_output=True, timeout=3600
        )
    return folder


def await_step(shard: Host, least: float) -> tuple[float, float]:
    """Returns the time at which the shard has first counted so many steps, and its exact count."""

    def steps() -> float:
        lines = shard.get(f"http://127.0.0.1:{METRICS_PORT}/metrics").splitlines()
        counts = [line.split()[1] for line in lines if line.startswith("weir_samples_total ")]
        return float(counts[0]) / WORKERS if counts else 0

    count = wait_for(lambda: (found := steps()) >= least and found, 600)
    return time.monotonic(), count


def busy_share(made: list[Host], bin: Path, ratio: int, mode: str, steps: int) -> float:
    *shards, workers = made
    consistency, round_trip = MODES[mode]
    settings = cluster_settings(shards, WORKERS) | {
        "consistency": consistency,
        "compression.ratio": ratio,
        "training.batch_size": 1,
        "training.steps": 10**5,
    }
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        for i, host in enumerate(shards):
            words = ["server", JOB, f"--shard={i}", "--threads=1", f"--metrics-port={METRICS_PORT}"]
            stack.enter_context(
                Process([*words, *set_options(settings)], Path(name), host.prefix, bin)
            )
        if round_trip:
            addresses = [f"{host.address}:{7070 + i}" for i, host in enumerate(shards)]
            relays = [stack.enter_context(Relay(each, round_trip / 2)) for each in addresses]
            settings["cluster.servers"] = [relay.address for relay in relays]
        load = [f"{BIN}/load", str(JOB), f"--pace={STEP_SECONDS}", f"--pushes={recording(ratio)}"]
        load += [f"{key}={json.dumps(value)}" for key, value in settings.items()]
        generator = stack.enter_context(subprocess.Popen([*workers.prefix, *load]))
        stack.callback(generator.kill)
        began, first = await_step(shards[0], WARM_STEPS)
        time.sleep(steps * STEP_SECONDS)  # asking meanwhile would take time from the shards
        ended, last = await_step(shards[0], await_step(shards[0], first + 2)[1] + 1)
    return (last - first) * STEP_SECONDS / (ended - began)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--ratios", type=int, nargs="+", default=[1000, 100])
    given = parser.parse_args()
    builds = [BIN, released_bin()]
    for ratio in given.ratios:
        recording(ratio)
    rows = []
    with hosts(SHARDS + 1, single_segments=False) as made:
        shape(made[:SHARDS], LINK)  # one host stands for all workers, so its link is not limited
        made[-1].enter()  # the relays run there too
        for ratio, mode in product(given.ratios, MODES):
            turns = [
                [100 * busy_share(made, bin, ratio, mode, given.steps) for bin in builds]
                for _ in range(given.turns)
            ]
            shares = (median_and_range(column, ".0f") for column in zip(*turns, strict=True))
            rows.append([f"{ratio:,}", mode, *shares])
    show_table("paced", ["Ratio", "Mode", "Busy, %", "Weir 0.1"], rows, given.write)


if __name__ == "__main__":
    main()
