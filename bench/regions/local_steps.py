"""Compares Weir with local steps in equal time, on a link whose round trip takes 16 steps.

The time is a model: a scheme that waits for each round loses 16 steps to it, and so takes fewer
steps. It needs root, and keeps its results in the cache of bench.regions.quality.
"""

from bench.regions.quality import COLUMNS, SEEDS, Scheme, cells, result, tune
from bench.regions.schemes import Dense, DiLoCo, SparseLoCo, Weir
from bench.regions.text_task import STEPS
from bench.support.results_page import make_parser, show_table

ROUND_TRIP = 16  # steps
DENSE = Dense(0.002)


def waiting(local_steps: int) -> dict[str, int]:
    """Returns the settings of a scheme that waits for each round, in the time of STEPS steps."""
    rounds = -(-STEPS // (local_steps + ROUND_TRIP))
    return {"local_steps": local_steps, "steps": rounds * local_steps}


# Each has its first settings, and the names of those that are searched.
SCHEMES: dict[str, tuple[Scheme, list[str]]] = {
    "Dense, with no link": (DENSE, []),
    "Weir, ratio 1,000": (Weir(0.002, late=ROUND_TRIP), []),
    "SparseLoCo, 64 local steps": (
        SparseLoCo(0.0013, 2.0, 0.05, entries=576, **waiting(64)),
        ["outer_rate", "rate"],
    ),
    "SparseLoCo, 16 local steps": (SparseLoCo(0.0013, 4.5, 0.05, **waiting(16)), ["rate"]),
    "Weir, ratio 40": (Weir(0.002, late=ROUND_TRIP, ratio=40), []),
    "torchft DiLoCo, 64 local steps": (
        DiLoCo(0.0013, 1.0, 0.3, **waiting(64)),
        ["outer_damping", "rate"],
    ),
    "torchft DiLoCo, 40 local steps, overlapped": (
        DiLoCo(0.0013, 1.0, 0.3, local_steps=40, overlap=ROUND_TRIP, kept=0.5),
        ["kept", "outer_rate"],
    ),
}


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--only", choices=list(SCHEMES), nargs="+", help="fill the cache for these")
    given = parser.parse_args()
    rows = []
    for name in given.only or SCHEMES:
        scheme, tried = tune(*SCHEMES[name])
        for seed in range(SEEDS):
            result(scheme, seed)
        if not given.only:
            rows.append(
                [name, f"{getattr(scheme, 'steps', STEPS):,}", *cells(scheme, tried, DENSE)]
            )
    if rows:
        head = ["Scheme", "Steps", "Times less traffic a step", *COLUMNS[1:]]
        show_table("regions-local-steps", head, rows, given.write)


if __name__ == "__main__":
    main()
