"""Writes synthetic CSV files as wide as the CANDLE benchmarks' data. They hold no measurement."""

import argparse
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

FACTORS = 8
DECIMALS = 11


@dataclass(frozen=True)
class Shape:
    columns: int
    rows: int
    label: str = ""
    classes: int = 0


SHAPES = {
    "nt3": Shape(60_483, 1120, "tissue", classes=2),
    "p1b1": Shape(60_483, 1000),
    "p1b2": Shape(28_204, 2000, "cancer_type", classes=10),
    "p1b3": Shape(29_532, 2000, "growth"),
}


def format_cells(values: NDArray[np.float64], random: np.random.Generator) -> bytes:
    """Formats values in [0, 10) as CSV cells, each with a comma before it.

    A positive value gets 6 to 11 decimals, at random, and zero is written as 0.
    """
    cells = np.empty((len(values), DECIMALS + 3), np.uint8)
    cells[:, 0], cells[:, 2] = ord(","), ord(".")
    rest = (values * 10**DECIMALS).astype(np.int64)
    for place in (*range(DECIMALS + 2, 2, -1), 1):
        rest, cells[:, place] = rest // 10, rest % 10 + ord("0")
    lengths = np.where(values > 0, random.integers(9, DECIMALS + 4, len(values)), 2)
    return cells[np.arange(DECIMALS + 3) < lengths[:, None]].tobytes()


def write(path: Path, shape: Shape, rows: int, seed: int) -> None:
    """Writes one file. A few hidden factors decide both the values and the label of each row."""
    world = np.random.default_rng(0)
    loadings = world.normal(size=(FACTORS, shape.columns)) / FACTORS**0.5
    levels = world.normal(0.4, 1, shape.columns)
    centres = world.normal(size=(max(shape.classes, 1), FACTORS))
    random = np.random.default_rng(seed)
    names = ["sample", *filter(None, [shape.label])]
    names += [f"synthetic_{column}" for column in range(shape.columns)]
    with path.open("wb") as file:
        file.write(",".join(names).encode() + b"\n")
        for row in range(rows):
            kind = row % len(centres)
            factors = centres[kind] + 0.5 * random.normal(size=FACTORS)
            label = f",synthetic_{kind}" if shape.classes else f",{factors[0]:.4f}"
            values = levels + factors @ loadings + 0.3 * random.normal(size=shape.columns)
            file.write(f"SYNTHETIC-{seed}-{row}{label if shape.label else ''}".encode())
            file.write(format_cells(values.clip(0, 9.9), random) + b"\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=SHAPES)
    parser.add_argument("--rows", type=int, help="to train on; a quarter as many are to test on")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent / "data")
    arguments = parser.parse_args()
    shape = SHAPES[arguments.name]
    rows = shape.rows if arguments.rows is None else arguments.rows
    if rows < 4:
        parser.error("--rows must be at least 4")
    arguments.folder.mkdir(parents=True, exist_ok=True)
    for seed, (part, count) in enumerate((("train", rows), ("test", rows // 4)), 1):
        path = arguments.folder / f"synthetic-{arguments.name}-{part}.csv"
        write(path, shape, count, seed)
        print(f"wrote {path}: {count:,} rows, {path.stat().st_size / 1e6:,.0f} MB")


if __name__ == "__main__":
    main()
