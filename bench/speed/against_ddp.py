"""Weir against PyTorch DDP and its hooks, in turns, on shaped links. Needs root."""

import sys
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from statistics import median

from bench.support.results_page import make_parser, plot, show_table, spread
from bench.support.torch_runs import TorchRun
from bench.support.torch_task import Task
from tests.harness.host_runs import Result, Settings, run_alone, run_weir
from tests.harness.namespaces import Host, describe_link, hosts, shape
from tests.harness.paths import ROOT
from tests.harness.processes import report

# Each of Weir's two runs right after its limit. The values are TorchRun's schemes.
CONTENDERS = {
    "Built-in, no exchange": "",
    "Weir, built-in": "",
    "PyTorch, no exchange": "alone",
    "Weir, PyTorch": "weir",
    "PowerSGD rank 1": "powersgd 1",
    "PowerSGD rank 4": "powersgd 4",
    "DDP, fp16 hook": "fp16",
    "DDP": "ddp",
}
BUILT_IN_LIMIT, BUILT_IN, TORCH_LIMIT, CLIENT, *RIVALS = CONTENDERS
POWER = RIVALS[:2]
TIMED_STEPS = 12
SLOW_SECONDS = 4  # a rival that the link binds gets about this long, and at least a step

Turns = dict[str, list[Result]]


class Race:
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
        scheme, slow_down = CONTENDERS[name], partial(shape, self._hosts, link)
        steps = self._timed_steps(scheme, link)
        return TorchRun(self._task, scheme, self._hosts, seed, steps, slow_down).run()


def race(
    job: Path, settings: Settings, workers: int, links: Sequence[float], turns: int
) -> dict[float, Turns]:
    results: dict[float, Turns] = {link: defaultdict(list) for link in links}
    with hosts(workers, single_segments=False) as made:
        contest = Race(job, settings, made)
        for turn in range(turns):
            for link in links:
                for name in CONTENDERS:
                    results[link][name].append(result := contest.run(name, link, turn))
                    where = f"{job.name}, turn {turn + 1}, {describe_link(link)}"
                    print(f"{where}: {name} {result.samples_per_second:,.0f}", file=sys.stderr)
    return results


def speeds(turns: Turns, name: str) -> list[float]:
    return [result.samples_per_second for result in turns[name]]


def sent_a_step(turns: Turns, name: str) -> str:
    sent = median(result.sent for result in turns[name])
    return "" if name in (BUILT_IN_LIMIT, TORCH_LIMIT) else f"{sent / 1e3:,.1f}"


def lead(turns: Turns, name: str, others: Sequence[str]) -> str:
    """Turn by turn, over whichever of the others has the best median."""
    best = max(others, key=lambda other: median(speeds(turns, other)))
    pairs = zip(speeds(turns, name), speeds(turns, best), strict=True)
    return spread([ours / theirs for ours, theirs in pairs], ".2f")


def show_speed(results: dict[float, Turns], write: bool) -> None:
    links = list(map(describe_link, results))
    each = list(results.values())
    rows = [
        [name, *(spread(speeds(t, name), ",.0f") for t in each), sent_a_step(each[-1], name)]
        for name in CONTENDERS
    ]
    show_table("speed", ["Samples/s", *links, "kB sent a step"], rows, write)
    leads = {
        "Built-in over its limit": (BUILT_IN, [BUILT_IN_LIMIT]),
        "Built-in over DDP": (BUILT_IN, ["DDP"]),
        "Built-in over the best PowerSGD": (BUILT_IN, POWER),
        "PyTorch client over its limit": (CLIENT, [TORCH_LIMIT]),
        "PyTorch client over the best rival": (CLIENT, RIVALS),
        "Built-in limit over PyTorch's: the arithmetic's part": (BUILT_IN_LIMIT, [TORCH_LIMIT]),
    }
    rows = [[label, *(lead(turns, *pair) for turns in each)] for label, pair in leads.items()]
    show_table("leads", ["Ratio of speeds", *links], rows, write)
    if not write:
        return
    with plot("speed", len(links)) as panels:
        colours = ["0.8", "C0", "0.8", "C0", *["C1"] * len(RIVALS)]
        for axes, link, turns in zip(panels, links, each, strict=True):
            medians = [median(speeds(turns, name)) for name in CONTENDERS]
            axes.bar_label(axes.barh(list(CONTENDERS), medians, color=colours), fmt="{:,.0f}")
            axes.set(title=link, xlabel="samples/s", xlim=(0, 1.2 * max(medians)))
            axes.invert_yaxis()
            axes.label_outer()


def show_accuracy(turns: Turns, target: float, write: bool) -> None:
    rows = []
    for name, results in turns.items():
        cells = [name, spread(speeds(turns, name), ",.0f"), sent_a_step(turns, name), "", ""]
        if results[0].scores:
            cells[3] = spread([100 * result.accuracy for result in results], ".2f")
            times = [result.seconds_to(target) for result in results]
            cells[4] = spread(times, ".1f").replace(" (inf-inf)", "").replace("inf", "never")
        rows.append(cells)
    head = ["", "Samples/s", "kB sent a step", "Final accuracy, %", f"Seconds to {target:.0%}"]
    show_table("time-to-accuracy", head, rows, write)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=5)
    parser.add_argument("--only", choices=["speed", "accuracy"])
    parser.add_argument("--links", type=float, nargs="+", default=[0, 1000, 100], metavar="MBIT")
    parser.add_argument("--accuracy-link", type=float, default=1000, metavar="MBIT")
    parser.add_argument("--epochs", type=int, default=2, help="of the race to an accuracy")
    parser.add_argument("--target", type=float, default=0.85)
    given = parser.parse_args()
    if given.only != "accuracy":
        links = [1e6 * link for link in given.links]
        show_speed(race(ROOT / "bench" / "wide.yaml", {}, 2, links, given.turns), given.write)
    if given.only != "speed":
        settings = {"training.epochs": given.epochs, "training.eval_every": 40}
        link = 1e6 * given.accuracy_link
        results = race(ROOT / "examples" / "fashion.yaml", settings, 4, [link], given.turns)
        show_accuracy(results[link], given.target, given.write)


if __name__ == "__main__":
    main()
