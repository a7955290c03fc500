"""Compares `weir plan`'s training times with real runs of random configurations. Needs root."""

import random
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any, TypeVar

from bench.support.results_page import make_parser, plot, show_table
from tests.harness.host_runs import cluster_settings, read_result, run_weir
from tests.harness.namespaces import Host, describe_link, hosts, shape
from tests.harness.paths import BIN, ROOT
from tests.harness.processes import Process, report, set_options
from tests.harness.tcp_relay import Relay

T = TypeVar("T")
WAITING_JOB = ROOT / "examples" / "fashion.yaml"
COMPUTING_JOB = ROOT / "bench" / "wide.yaml"
UNSHAPED_MBIT = 1e6
MIN_STEPS = 20
RUN_SECONDS = 6


@dataclass(frozen=True)
class Case:
    workers: int
    shards: int
    mode: str
    ratio: int  # 1 means no compression
    link: float
    # Each worker sleeps until its step has taken this many seconds. If this is empty, the workers
    # train a large model at their own speed.
    waits: Sequence[float] = ()
    round_trip: float = 0

    @property
    def job(self) -> Path:
        return WAITING_JOB if self.waits else COMPUTING_JOB

    def settings(self, steps: int) -> dict[str, object]:
        return {
            "cluster.workers": self.workers,
            "cluster.servers": self.shards,
            "consistency.mode": self.mode,
            "compression": {"ratio": self.ratio} if self.ratio > 1 else {"type": "none"},
            "data.test": None,
            "training.threads": 1,
            "training.epochs": None,
            "training.steps": steps,
        }

    def cells(self) -> list[str]:
        waits = " and ".join(f"{1e3 * wait:g}" for wait in sorted(set(self.waits)))
        return [
            f"{self.workers}, " + (f"waiting {waits} ms" if waits else "computing"),
            str(self.shards),
            self.mode,
            f"{self.ratio:,}" if self.ratio > 1 else "none",
            describe_link(self.link)
            + (f", {1e3 * self.round_trip:g} ms" if self.round_trip else ""),
        ]


def draw_cases(seed: int) -> Iterator[Case]:
    """Yields configurations in which every value of a setting occurs about equally often.

    The compression ratio suits the link, except in the last four, where it is too low.
    """
    generator = random.Random(seed)

    def shuffled_cycle(values: Sequence[T]) -> Iterator[T]:
        while True:
            yield from generator.sample(values, len(values))

    modes, shards = shuffled_cycle(["sync", "ssp", "async"]), shuffled_cycle([1, 2, 3])
    workers, slowness = shuffled_cycle([2, 3, 4, 6, 8]), shuffled_cycle([1, 1, 3])
    for link, ratios in {
        1e7: [100, 300, 1000],
        1e8: [10, 30, 300],
        1e9: [1, 10, 100],
        0: [1, 30, 1000],
    }.items():
        for ratio in ratios:
            count = next(workers)
            wait = count * generator.choice([0.02, 0.03])  # long enough that a core is mostly free
            waits = [wait] * (count - 1) + [round(wait * next(slowness), 3)]
            yield Case(count, next(shards), next(modes), ratio, link, waits)
    for round_trip in (0.05, 0.2):
        yield Case(3, 1, next(modes), 300, 1e8, [0.06] * 3, round_trip)
    for link, ratio in ((1e7, 1000), (1e8, 300), (1e9, 100), (0, 3000)):
        yield Case(generator.choice([1, 2]), 1, next(modes), ratio, link)
    for link, ratio in ((1e7, 30), (1e7, 100), (1e8, 1), (1e9, 1)):
        count = generator.choice([3, 4, 6])
        yield Case(
            count, generator.choice([1, 2]), next(modes), ratio, link, [0.005 * count] * count
        )


def predict(case: Case, steps: int, profile: Path) -> Any:
    words = [f"--profile={profile}", f"--link-mbit={case.link / 1e6 or UNSHAPED_MBIT}"]
    words.append(f"--round-trip-ms={1e3 * case.round_trip}")
    if case.waits:
        words.append("--worker-seconds=" + ",".join(map(str, case.waits)))
    return report("plan", case.job, case.settings(steps), *words)


def relay_on(host: Host, target: str, delay: float) -> Relay:
    with ThreadPoolExecutor(1, initializer=host.enter) as pool:
        return pool.submit(Relay, target, delay).result()


def run_waiting(case: Case, steps: int, shards: Sequence[Host], workers: Sequence[Host]) -> float:
    settings = {**case.settings(steps), **cluster_settings(shards, case.workers)}
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        words = ["server", case.job, *set_options(settings), "--threads=1"]
        servers = [
            stack.enter_context(Process([*words, f"--shard={i}"], Path(name), host.prefix))
            for i, host in enumerate(shards)
        ]
        for server in servers:
            server.metrics_url()
        for host, wait in zip(workers, case.waits, strict=True):
            if case.round_trip:
                relay = relay_on(host, f"{shards[0].address}:7070", case.round_trip / 2)
                settings["cluster.servers"] = [stack.enter_context(relay).address]
            keys = [key.removeprefix("--set=") for key in set_options(settings)]
            command = [*host.prefix, BIN / "paced_worker", case.job, wait, *keys]
            quiet = subprocess.DEVNULL
            client = subprocess.Popen(list(map(str, command)), stdout=quiet, stderr=quiet)
            stack.enter_context(client)
            stack.callback(client.kill)
        for server in servers:
            server.succeed(600)
        return float(read_result(Path(name, "out")).summary["train_seconds"])


def run(case: Case, steps: int) -> float:
    with hosts(case.shards + case.workers, single_segments=False) as made:
        shape(made, case.link)
        shards, workers = made[: case.shards], made[case.shards :]
        if case.waits:
            return run_waiting(case, steps, shards, workers)
        settings = {**case.settings(steps), **cluster_settings(shards, case.workers)}
        return float(run_weir(case.job, settings, shards, workers).summary["train_seconds"])


def draw_plot(pairs: Sequence[tuple[float, float]]) -> None:
    with plot("predictions", 1) as (axes,):
        ends = [0.7 * min(map(min, pairs)), 1.4 * max(map(max, pairs))]
        band = [[share * end for end in ends] for share in (0.8, 1.2)]
        axes.fill_between(ends, *band, color="0.9", label="within 20%")
        axes.loglog(ends, ends, color="0.5", linewidth=0.8)
        axes.scatter(*zip(*pairs, strict=True), s=14, zorder=3)
        axes.set(xlabel="Measured, ms a step", ylabel="Predicted, ms a step")
        axes.legend(frameon=False)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--seed", type=int, default=2)
    given = parser.parse_args()
    rows, pairs = [], []
    with tempfile.TemporaryDirectory() as name:
        for case in draw_cases(given.seed):
            if not (profile := Path(name, case.job.stem)).exists():
                report("profile", case.job, {"training.threads": 1}, f"--output={profile}")
            steps = max(MIN_STEPS, round(RUN_SECONDS / predict(case, 1, profile)["step_seconds"]))
            plan = predict(case, steps, profile)
            predicted, measured = plan["train_seconds"], run(case, steps)
            pairs.append((1e3 * measured / steps, 1e3 * predicted / steps))
            times = [f"{predicted:.1f}", f"{measured:.1f}", f"{predicted / measured - 1:+.0%}"]
            rows.append([*case.cells(), plan["bottleneck"], *times])
    errors = [abs(predicted / measured - 1) for measured, predicted in pairs]
    rows.append(["Median; worst", *[""] * 7, f"{median(errors):.0%}; {max(errors):.0%}"])
    head = ["Workers", "Shards", "Mode", "Ratio", "Link", "Predicted bottleneck"]
    show_table("predictions", [*head, "Predicted, s", "Measured, s", "Error"], rows, given.write)
    if given.write:
        draw_plot(pairs)


if __name__ == "__main__":
    main()
