"""Measures the loss that compression costs, beside DiLoCo and SparseLoCo.

It needs root. Results are kept in the cache, so an interrupted run goes on where it was. Delete
them after changing a scheme.
"""

import json
from collections.abc import Iterable
from dataclasses import fields, replace
from functools import cache
from statistics import mean

import torch

from bench.regions.schemes import Dense, DiLoCo, Result, SparseLoCo, Weir
from bench.regions.text_task import load_text
from bench.support.results_page import make_parser, show_table
from tests.harness.paths import CACHE

Scheme = Dense | Weir | DiLoCo | SparseLoCo
RESULTS = CACHE / "quality"
SEEDS = 3
MOST_SETTINGS = 7
FACTOR = 1.5
STARTS: dict[str, Scheme] = {
    "Dense": Dense(0.002),
    "Weir": Weir(0.003),
    "torchft DiLoCo": DiLoCo(0.002, 0.7, 0.3),
    "SparseLoCo": SparseLoCo(0.002, 3.0, 0.05),
}
cached_text = cache(load_text)


def result(scheme: Scheme, seed: int) -> Result:
    path = RESULTS / f"{scheme} {seed}.json"
    if not path.exists():
        RESULTS.mkdir(parents=True, exist_ok=True)
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        path.write_text(json.dumps(scheme.train(cached_text(), seed)))
    return dict(json.loads(path.read_text()))


def real_settings(scheme: Scheme) -> dict[str, float]:
    """Returns the real numbers that are in use."""
    values = {
        each.name: getattr(scheme, each.name) for each in fields(scheme) if each.type is float
    }
    return {name: value for name, value in values.items() if value != 0}


COLUMNS = ["Times less traffic", "Test loss", "Over dense, %", "Settings"]


def cells(scheme: Scheme, tried: int, dense: Scheme) -> list[str]:
    """Returns the COLUMNS of a scheme, for which the search has `tried` this many settings."""
    own, base = ([result(each, seed) for seed in range(SEEDS)] for each in (scheme, dense))
    losses = [run["test"] for run in own]
    settings = [f"{key} {value:g}" for key, value in real_settings(scheme).items()]
    return [
        f"{mean(run['bytes'] for run in base) / mean(run['bytes'] for run in own):,.0f}",
        f"{mean(losses):.3f} ({min(losses):.3f}-{max(losses):.3f})",
        f"{100 * (mean(losses) / mean(run['test'] for run in base) - 1):.1f}",
        f"{', '.join(settings).replace('_', ' ')} (of {tried})",
    ]


def tune(start: Scheme, names: Iterable[str]) -> tuple[Scheme, int]:
    """Returns the settings with the least validation loss at seed 0, and how many were tried.

    It takes each named setting in turn, and multiplies or divides it by FACTOR while that helps.
    """
    losses = {start: result(start, 0)["validation"]}
    best = start
    for name in names:
        for factor in (1 / FACTOR, FACTOR):
            while len(losses) < MOST_SETTINGS:
                other = replace(best, **{name: float(f"{getattr(best, name) * factor:.2g}")})  # type: ignore[arg-type]
                losses[other] = result(other, 0)["validation"]
                if losses[other] >= losses[best]:
                    break
                best = other
            if getattr(best, name) != getattr(start, name):
                break
    return best, len(losses)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=list(STARTS), nargs="+", help="fill the cache for these")
    given = parser.parse_args()
    chosen = {
        name: tune(STARTS[name], real_settings(STARTS[name])) for name in given.only or STARTS
    }
    if given.only:
        for scheme, _ in chosen.values():
            for seed in range(SEEDS):
                result(scheme, seed)
        return
    rows = [[name, *cells(*found, chosen["Dense"][0])] for name, found in chosen.items()]
    show_table("regions-quality", ["Scheme", *COLUMNS], rows, given.write)


if __name__ == "__main__":
    main()
