"""Measures what a worker that joins over a slow link costs the others. Needs root."""

import json
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path

from bench.support.results_page import make_parser, show_table
from tests.harness.host_runs import cluster_settings
from tests.harness.namespaces import Host, hosts, shape
from tests.harness.paths import BIN, ROOT
from tests.harness.processes import Process, set_options, wait_for

JOB = ROOT / "examples" / "fashion.yaml"
STEP_SECONDS = 0.1
WORKERS = 2
METRICS_PORT = 9470
FACTORS = [0.1, 0.5, 2]
COMPRESSIONS: dict[str, Mapping[str, object]] = {
    "`ratio: 100`": {"ratio": 100},
    "`ratio: auto`": {"ratio": "auto"},
    "`threshold: 0.001`": {"threshold": 0.001},
    "`type: bf16`": {"type": "bf16"},
    "`type: none`": {"type": "none"},
}


def read(shard: Host, name: str) -> float:
    metrics = shard.get(f"http://127.0.0.1:{METRICS_PORT}/metrics")
    found = re.search(rf"^{name} (\S+)$", metrics, re.MULTILINE)
    return float(found[1]) if found else 0


def watch(host: Host, url: str, seconds: float) -> tuple[float, float]:
    """Returns a worker's steps and the bits that it receives, each for one second."""

    def at_next_step() -> tuple[float, float, float]:
        def counters() -> tuple[float, float]:
            lines = host.get(url).splitlines()
            values = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
            return float(values["weir_steps_total"]), float(values["weir_pulled_bytes_total"])

        first = counters()[0]
        steps, pulled = wait_for(lambda: now if (now := counters())[0] > first else None, 600)
        return time.monotonic(), steps, pulled

    began, first, before = at_next_step()
    time.sleep(seconds)
    ended, last, after = at_next_step()
    return (last - first) / (ended - began), 8 * (after - before) / (ended - began)


@contextmanager
def worker(host: Host, settings: Mapping[str, object], log: Path) -> Iterator[str]:
    """Runs a paced worker, and yields the URL of its metrics."""
    words = [f"{BIN}/paced_worker", str(JOB), str(STEP_SECONDS)]
    words += [f"{key}={json.dumps(value)}" for key, value in settings.items()]
    with log.open("w") as file, subprocess.Popen([*host.prefix, *words], stderr=file) as process:
        try:
            yield wait_for(lambda: re.search(r"metrics at (\S+)", log.read_text()))[1]
        finally:
            process.kill()


def measure(made: list[Host], keys: Mapping[str, object], seconds: float) -> list[str]:
    """Returns a cell for each factor. The shard and the healthy workers share the first host."""
    home, far = made
    settings = {
        **cluster_settings([home], WORKERS),
        "training.epochs": 1000,
        "training.threads": 1,
        "output": "out",
        **keys,
    }
    cells = []
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        words = ["server", JOB, "--shard=0", f"--metrics-port={METRICS_PORT}"]
        stack.enter_context(Process([*words, *set_options(settings)], Path(name), home.prefix))
        urls = [stack.enter_context(worker(home, settings, Path(name, log))) for log in "ab"]
        wait_for(lambda: read(home, "weir_steps_total") > 20)
        for factor in FACTORS:
            usual, bits = watch(home, urls[0], seconds / 4)
            shape([far], factor * bits)
            with worker(far, settings, Path(name, "joiner")) as url:
                speed = watch(home, urls[0], seconds)[0]
                joined = re.search(r"^weir_steps_total [1-9]", far.get(url), re.MULTILINE)
                shape([far], 0)  # so that the shard sees the connection close
            wait_for(lambda: read(home, "weir_workers") == WORKERS)
            cells.append(f"{speed / usual:.2f}{', admitted' if joined else ''}")
    return cells


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seconds", type=float, default=10, help="with each joiner")
    parser.add_argument("--modes", nargs="+", default=["sync", "ssp"])
    given = parser.parse_args()
    rows = []
    with hosts(2, single_segments=False) as made:
        for mode in given.modes:
            for label, compression in COMPRESSIONS.items():
                keys = {"consistency.mode": mode, "compression": compression}
                rows.append([f"`{mode}`", label, *measure(made, keys, given.seconds)])
    head = ["Mode", "Compression", "A tenth of the rate", "Half", "Twice"]
    show_table("slow-joiner", head, rows, given.write)


if __name__ == "__main__":
    main()
