"""Puts a benchmark's tables and plots into docs/benchmarks.md."""

import argparse
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from statistics import median
from typing import Any

from tests.harness.paths import ROOT

PAGE = ROOT / "docs" / "benchmarks.md"


def make_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--write", action="store_true", help=f"update docs/{PAGE.name}")
    return parser


def median_and_range(values: Sequence[float], form: str) -> str:
    """Formats the median and the range of `values`."""
    return f"{median(values):{form}} ({min(values):{form}}-{max(values):{form}})"


def show_table(name: str, head: Sequence[str], rows: Iterable[Sequence[str]], write: bool) -> None:
    """Prints a Markdown table. With `write`, also puts it into the page.

    The page marks the table's place with <!-- NAME --> and <!-- end -->.
    """
    lines = [f"| {' | '.join(row)} |" for row in (head, *rows)]
    table = "\n".join([lines[0], "|---" * len(head) + "|", *lines[1:]])
    print(table, end="\n\n", flush=True)
    if not write:
        return
    place = re.compile(f"(<!-- {re.escape(name)} -->).*?(<!-- end -->)", re.DOTALL)
    text, found = place.subn(lambda old: f"{old[1]}\n{table}\n{old[2]}", PAGE.read_text())
    if found != 1:
        raise RuntimeError(f"{PAGE} has no place for the table {name}")
    PAGE.write_text(text)


def run_tables(
    description: str | None,
    tables: Mapping[str, tuple[Sequence[str], Callable[[int], Iterable[Sequence[str]]]]],
    prefix: str = "",
) -> None:
    """Shows the tables that the command line chooses. Each is a head and a source of rows."""
    parser = make_parser(description)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--only", choices=list(tables))
    given = parser.parse_args()
    for name, (head, rows) in tables.items():
        if given.only in (None, name):
            show_table(prefix + name, head, rows(given.turns), given.write)


@contextmanager
def plot(name: str, panels: int) -> Iterator[Sequence[Any]]:
    """Yields the axes of a new figure, and then saves it as docs/plots/NAME.svg."""
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    figure = Figure(figsize=(4.2 * panels, 3.4), layout="constrained")
    yield list(figure.subplots(1, panels, squeeze=False)[0])
    (folder := PAGE.parent / "plots").mkdir(exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": name}):
        figure.savefig(folder / f"{name}.svg", metadata={"Date": None, "Creator": None})
