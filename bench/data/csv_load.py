"""Times Weir, pandas, pyarrow and polars on a CSV file of NT3's shape, each in a new process."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.paths import ROOT, WEIR
from tests.harness.processes import set_options

CANDLE = ROOT / "examples" / "candle"

# Each reader has a module and a call. The call can use `path`, `header`, and the `names` of the
# numeric columns. Neither the import nor a conversion to one array is timed.
READERS = {
    "pandas, defaults": ("pandas", "pandas.read_csv(path)"),
    "pandas, `low_memory=False`": ("pandas", "pandas.read_csv(path, low_memory=False)"),
    "pandas, and float32 with no NA filter": (
        "pandas",
        "pandas.read_csv(path, low_memory=False, na_filter=False, usecols=names, dtype='float32')",
    ),
    "pyarrow, float32, 256 MiB blocks": (
        "pyarrow.csv",
        "pyarrow.csv.read_csv(path, pyarrow.csv.ReadOptions(block_size=1 << 28), None,"
        " pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.float32())))",
    ),
    "polars, float32": (
        "polars",
        "polars.read_csv(path, schema=dict.fromkeys(header[:2], polars.String)"
        " | dict.fromkeys(names, polars.Float32))",
    ),
}
PROGRAM = """
import sys, time, {module}
path = sys.argv[1]
header = open(path).readline().strip().split(",")
names = header[2:]
began = time.perf_counter()
table = {call}
print(time.perf_counter() - began)
"""


def measure(words: list[str]) -> tuple[float, int, str]:
    """Runs a command, and returns its seconds, peak resident bytes and output."""
    began = time.perf_counter()
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        output = process.stdout.read()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = status
    if status != 0:
        raise RuntimeError(f"{words[0]} has failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024, output


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--rows", type=int, default=1120)
    parser.add_argument("--rivals", nargs="*", default=[""], help="prefixes of readers' names")
    arguments = parser.parse_args()
    seconds: dict[str, list[float]] = {}
    peaks: dict[str, int] = {}

    def record(name: str, took: float, peak: int) -> None:
        seconds.setdefault(name, []).append(took)
        peaks[name] = max(peaks.get(name, 0), peak)
        print(f"{name}: {took:.3f} s", file=sys.stderr)

    with tempfile.TemporaryDirectory() as folder:
        generate = [sys.executable, str(CANDLE / "generate.py"), "nt3", f"--folder={folder}"]
        subprocess.run([*generate, f"--rows={arguments.rows}"], check=True, stdout=sys.stderr)
        os.sync()
        path, cache = f"{folder}/synthetic-nt3-train.csv", f"{folder}/cache"
        for _ in range(arguments.turns):
            shutil.rmtree(cache, ignore_errors=True)
            for name, where in (("first load", cache), ("again", cache), ("no cache", False)):
                keys = {"data.train.inputs": path, "data.test": None, "data.cache": where}
                words = [WEIR, "check", str(CANDLE / "nt3.yaml"), "--json", *set_options(keys)]
                took, peak, output = measure(words)
                record(f"Weir, {name}", took, peak)
            for name, (module, call) in READERS.items():
                if name.startswith(tuple(arguments.rivals)):
                    program = PROGRAM.format(module=module, call=call)
                    _, peak, printed = measure([sys.executable, "-c", program, path])
                    record(name, float(printed), peak)
        print(f"the file has {Path(path).stat().st_size / 1e6:.0f} MB", file=sys.stderr)

    array_bytes = json.loads(output)["worker_data_bytes"]
    own = median(seconds["Weir, first load"])
    rows = (
        [
            name,
            median_and_range(times, ".2f"),
            f"{median(times) / own:.2f}",
            f"{peaks[name] / array_bytes:.2f}",
        ]
        for name, times in seconds.items()
    )
    head = ["Reader", "Seconds", "Over Weir's first load", "Peak memory over the array"]
    show_table("csv", head, rows, arguments.write)


if __name__ == "__main__":
    main()
