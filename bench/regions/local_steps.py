"""Compares Weir with local steps at equal traffic, and at equal time on a long link.

It needs root, and keeps its results in the cache of bench.regions.quality, whose search has chosen
the settings. The rivals' search goes on from there, because they take fewer steps here.
"""

from statistics import mean

from bench.regions.quality import SEEDS, Scheme, result, tune
from bench.regions.schemes import LOCAL_STEPS, Dense, DiLoCo, SparseLoCo, Weir
from bench.regions.text_task import STEPS
from bench.support.results_page import make_parser, show_table

# If a round trip takes as long as the local steps, a scheme that waits for it is busy for half of
# the time. This is half of the steps, rounded up to whole rounds.
HALF = -(-STEPS // (2 * LOCAL_STEPS)) * LOCAL_STEPS
SCHEMES: dict[str, Scheme] = {
    "Dense": Dense(0.002),
    "Weir, at SparseLoCo's traffic": Weir(0.002, ratio=450),
    "Weir, late, at half of SparseLoCo's traffic": Weir(0.002, late=LOCAL_STEPS),
    "Weir, late, at half of DiLoCo's traffic": Weir(0.002, late=LOCAL_STEPS, ratio=21),
    "SparseLoCo, in the same time": SparseLoCo(0.0013, 4.5, 0.05, HALF),
    "torchft DiLoCo, in the same time": DiLoCo(0.0013, 1.0, 0.3, HALF),
}


def main() -> None:
    given = make_parser(__doc__).parse_args()
    chosen = {
        name: tune(each)[0] if isinstance(each, SparseLoCo | DiLoCo) else each
        for name, each in SCHEMES.items()
    }
    runs = {name: [result(each, seed) for seed in range(SEEDS)] for name, each in chosen.items()}

    def average(name: str, key: str) -> float:
        return mean(run.get(key, 0) for run in runs[name])

    rows = []
    for name, scheme in SCHEMES.items():
        losses = [run["test"] for run in runs[name]]
        rows.append(
            [
                name,
                f"{getattr(scheme, 'steps', STEPS):,}",
                f"{average('Dense', 'bytes') / average(name, 'bytes'):,.0f}",
                f"{average(name, 'late'):.1f}",
                f"{mean(losses):.3f} ({min(losses):.3f}-{max(losses):.3f})",
                f"{100 * (mean(losses) / average('Dense', 'test') - 1):.1f}",
            ]
        )
    head = [
        "Scheme",
        "Steps",
        "Times less traffic a step",
        "Steps late",
        "Test loss",
        "Over dense, %",
    ]
    show_table("regions-local-steps", head, rows, given.write)


if __name__ == "__main__":
    main()
