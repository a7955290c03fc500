"""Compares Weir's speed with PyTorch DDP and its hooks on rate-limited links. Needs root."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

from bench.support.results_page import make_parser, median_and_range, plot, show_table
from bench.support.torch_runs import TorchRun
from bench.support.torch_task import Task
from tests.harness.host_runs import Result, Settings, run_alone, run_weir
from tests.harness.namespaces import Host, describe_link, hosts, shape
from tests.harness.paths import ROOT
from tests.harness.processes import report

# The rows in the order in which they run. Each Weir row directly follows the same workers without
# an exchange, which are its upper limit. The values are TorchRun's schemes.
SCHEMES = {
    "Built-in, no exchange": "",
    "Weir, built-in": "",
    "PyTorch, no exchange": "alone",
    "Weir, PyTorch": "weir",
    "PowerSGD rank 1": "powersgd 1",
    "PowerSGD rank 4": "powersgd 4",
    "DDP, fp16 hook": "fp16",
    "DDP": "ddp",
}
BUILT_IN_LIMIT, BUILT_IN, TORCH_LIMIT, CLIENT, *DDP_SCHEMES = SCHEMES
POWER_SGD = DDP_SCHEMES[:2]
TIMED_STEPS = 12
SLOW_SECONDS = 4  # a scheme that the link limits is timed for about this long, or for one step

ResultsByScheme = dict[str, list[Result]]


class Comparison:
    def __init__(self, job: Path, settings: Settings, made: Sequence[Host]) -> None:
        self._job, self._hosts = job, made
        self._settings = {**settings}
        self._task = Task(job, settings)
        self._dense_bits = 8 * report("check", job, settings)["dense_bytes_per_step"]

    def _timed_steps(self, scheme: str, link: float) -> int | None:
        if "test" in self._task.data:
            return None
        bits = self._dense_bits * {"ddp": 1, "fp16": 0.5}.get(scheme, 0)
        fit = round(SLOW_SECONDS * link / bits) if link and bits else TIMED_STEPS
        return max(min(fit, TIMED_STEPS), 1)

    def run(self, name: str, link: float, seed: int) -> Result:
        settings = {**self._settings, "seed": seed}
        if name == BUILT_IN_LIMIT:
            return run_alone(self._job, settings, len(self._hosts))
        shape(self._hosts, link if name == BUILT_IN else 0)
        if name == BUILT_IN:
            return run_weir(self._job, settings, self._hosts[:1], self._hosts)
        scheme, slow_down = SCHEMES[name], partial(shape, self._hosts, link)
        steps = self._timed_steps(scheme, link)
        return TorchRun(self._task, scheme, self._hosts, seed, steps, slow_down).run()


def compare(
    job: Path, settings: Settings, workers: int, links: Sequence[float], turns: int
) -> dict[float, ResultsByScheme]:
    """Runs every scheme on every link, `turns` times in rotation. Returns results by link."""
    results: dict[float, ResultsByScheme] = {link: defaultdict(list) for link in links}
    with hosts(workers, single_segments=False) as made:
        comparison = Comparison(job, settings, made)
        for turn in range(turns):
            for link in links:
                for name in SCHEMES:
                    results[link][name].append(result := comparison.run(name, link, turn))
                    where = f"{job.name}, turn {turn + 1}, {describe_link(link)}"
                    print(f"{where}: {name} {result.samples_per_second:,.0f}", file=sys.stderr)
    return results


def speeds(turns: ResultsByScheme, name: str) -> list[float]:
    return [result.samples_per_second for result in turns[name]]


def kilobytes_per_step(turns: ResultsByScheme, name: str) -> str:
    sent = median(result.sent for result in turns[name])
    return "" if name in (BUILT_IN_LIMIT, TORCH_LIMIT) else f"{sent / 1e3:,.1f}"


def speed_ratio(turns: ResultsByScheme, name: str, others: Sequence[str]) -> str:
    """Divides the speed of `name` in each turn by that of the fastest of `others`.

    The fastest is the one with the highest median speed.
    """
    best = max(others, key=lambda other: median(speeds(turns, other)))
    pairs = zip(speeds(turns, name), speeds(turns, best), strict=True)
    return median_and_range([ours / theirs for ours, theirs in pairs], ".2f")


def show_speed(results: dict[float, ResultsByScheme], write: bool) -> None:
    links = list(map(describe_link, results))
    each = list(results.values())
    rows = [
        [
            name,
            *(median_and_range(speeds(t, name), ",.0f") for t in each),
            kilobytes_per_step(each[-1], name),
        ]
        for name in SCHEMES
    ]
    show_table("speed", ["Samples/s", *links, "kB sent a step"], rows, write)
    ratios = {
        "Built-in over its limit": (BUILT_IN, [BUILT_IN_LIMIT]),
        "Built-in over DDP": (BUILT_IN, ["DDP"]),
        "Built-in over the best PowerSGD": (BUILT_IN, POWER_SGD),
        "PyTorch client over its limit": (CLIENT, [TORCH_LIMIT]),
        "PyTorch client over the best rival": (CLIENT, DDP_SCHEMES),
        "Built-in limit over PyTorch's: the arithmetic's part": (BUILT_IN_LIMIT, [TORCH_LIMIT]),
    }
    rows = [
        [label, *(speed_ratio(turns, *pair) for turns in each)] for label, pair in ratios.items()
    ]
    show_table("leads", ["Ratio of speeds", *links], rows, write)
    if not write:
        return
    with plot("speed", len(links)) as panels:
        colours = ["0.8", "C0", "0.8", "C0", *["C1"] * len(DDP_SCHEMES)]
        for axes, link, turns in zip(panels, links, each, strict=True):
            medians = [median(speeds(turns, name)) for name in SCHEMES]
            axes.bar_label(axes.barh(list(SCHEMES), medians, color=colours), fmt="{:,.0f}")
            axes.set(title=link, xlabel="samples/s", xlim=(0, 1.2 * max(medians)))
            axes.invert_yaxis()
            axes.label_outer()


def show_accuracy(turns: ResultsByScheme, target: float, write: bool) -> None:
    rows = []
    for name, results in turns.items():
        cells = [
            name,
            median_and_range(speeds(turns, name), ",.0f"),
            kilobytes_per_step(turns, name),
            "",
            "",
        ]
        if results[0].scores:
            cells[3] = median_and_range([100 * result.accuracy for result in results], ".2f")
            times = [result.seconds_to(target) for result in results]
            cells[4] = (
                median_and_range(times, ".1f").replace(" (inf-inf)", "").replace("inf", "never")
            )
        rows.append(cells)
    head = ["", "Samples/s", "kB sent a step", "Final accuracy, %", f"Seconds to {target:.0%}"]
    show_table("time-to-accuracy", head, rows, write)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", choices=["speed", "accuracy"])
    parser.add_argument("--links", type=float, nargs="+", default=[0, 1000, 100], metavar="MBIT")
    parser.add_argument("--accuracy-link", type=float, default=1000, metavar="MBIT")
    parser.add_argument("--epochs", type=int, default=2, help="for the time to an accuracy")
    parser.add_argument("--target", type=float, default=0.85)
    given = parser.parse_args()
    if given.only != "accuracy":
        links = [1e6 * link for link in given.links]
        show_speed(compare(ROOT / "bench" / "wide.yaml", {}, 2, links, given.turns), given.write)
    if given.only != "speed":
        settings = {"training.epochs": given.epochs, "training.eval_every": 40}
        link = 1e6 * given.accuracy_link
        results = compare(ROOT / "examples" / "fashion.yaml", settings, 4, [link], given.turns)
        show_accuracy(results[link], given.target, given.write)


if __name__ == "__main__":
    main()
