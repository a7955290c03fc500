"""Simulates the loss that compression and late updates cost, beside DiLoCo and SparseLoCo.

Each scheme's settings are chosen on the small model's validation loss. Results are kept in the
cache, so an interrupted run goes on where it was. Delete them after changing a scheme.
"""

import json
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from functools import cache

import torch

from bench.regions.schemes import Dense, DiLoCo, Run, SparseLoCo, Weir
from bench.regions.text_task import CACHE, load_text, score
from bench.support.results_page import make_parser, show_table

Scheme = Dense | Weir | DiLoCo | SparseLoCo
RESULTS = CACHE / "quality"
STEPS = 2000
SMALL, LARGE = 96, 208
CANDIDATES: dict[str, list[Scheme]] = {
    "Dense": [Dense(0.004), Dense(0.006), Dense(0.01)],
    "Weir": [Weir(0.006), Weir(0.01), Weir(0.015)],
    "Weir, 16 steps late": [Weir(0.004, 16), Weir(0.006, 16), Weir(0.01, 16)],
    "DiLoCo": [DiLoCo(0.006, 0.7, 0.7), DiLoCo(0.006, 1, 0.7), DiLoCo(0.004, 0.7, 0.85)],
    "SparseLoCo": [SparseLoCo(0.006, 1), SparseLoCo(0.006, 2), SparseLoCo(0.01, 1.5)],
    "Weir with both remedies": [Weir(0.01, decay=0.003, predict=60)],
    "Weir with both, 16 steps late": [Weir(0.006, 16, decay=0.003, predict=40)],
}
cached_text = cache(load_text)


def result(scheme: Scheme, width: int) -> dict[str, float]:
    path = RESULTS / f"{scheme} {width} {STEPS}.json"
    if not path.exists():
        torch.set_num_threads(1)
        torch.set_flush_denormal(True)
        text = cached_text()
        run = Run(text, width, STEPS, seed=0)
        traffic = scheme.train(run)
        scores = {
            "validation": score(run.model, text.validation),
            "test": score(run.model, text.test),
        }
        path.write_text(json.dumps({**scores, "ratio": 8 * len(run.weights) / traffic}))
    return dict(json.loads(path.read_text()))


def main() -> None:
    write = make_parser(__doc__).parse_args().write
    RESULTS.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor() as pool:
        tried = [scheme for schemes in CANDIDATES.values() for scheme in schemes]
        small = dict(zip(tried, pool.map(result, tried, [SMALL] * len(tried)), strict=True))
        chosen = [
            min(each, key=lambda one: small[one]["validation"]) for each in CANDIDATES.values()
        ]
        # Adam's best rate falls as a model gets wider.
        wider = [replace(scheme, rate=scheme.rate / 2) for scheme in chosen]
        large = list(pool.map(result, wider, [LARGE] * len(wider)))

    def loss(own: dict[str, float], dense: dict[str, float]) -> str:
        return f"{own['test']:.3f} ({100 * (own['test'] / dense['test'] - 1):+.1f}%)"

    rows = [
        [name, f"{big['ratio']:,.0f}", loss(small[scheme], small[chosen[0]]), loss(big, large[0])]
        for name, scheme, big in zip(CANDIDATES, chosen, large, strict=True)
    ]
    head = ["Scheme", "Times less traffic", "Test loss, 247,000 weights", "1,094,000 weights"]
    show_table("regions-quality", head, rows, write)


if __name__ == "__main__":
    main()
