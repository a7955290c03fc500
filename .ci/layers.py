"""Fails if a source file includes a header that its layer may not use.

Usage: layers.py, from the project's root. CONTRIBUTING.md describes the layers.
"""

import re
import subprocess
import sys
from pathlib import Path

# Lowest first. A folder may include itself and the folders on earlier lines, but not its neighbours
# on the same line. The folders in one tuple are ordered too: each may include those before it.
LAYERS: list[list[tuple[str, ...]]] = [
    [("proto",), ("common/base",)],
    [("common/job",)],
    [
        (
            "common/params/codec",
            "common/params/tables",
            "common/params/blocks",
            "common/params/device",
            "common/params",
        )
    ],
    [("common/protocol",), ("gpu",)],
    [("common/checkpoint",), ("common/telemetry",)],
    [("common/rpc/tls", "common/rpc")],
    [
        (
            "server/control",
            "server/tables",
            "server/shard",
            "server/coordinator",
            "server/node",
            "server/service",
        ),
        (
            "worker/io",
            "worker/table",
            "worker/data",
            "worker/cpu",
            "worker/client",
            "worker/train",
            "worker/service",
        ),
    ],
    [("peer",), ("python",), ("selftest",), ("deploy",)],
    [("planner",)],
    [("cli",)],
    [("tests",)],
    [("bench",)],
]

# The only folders that may include these. The CUDA code is a plug-in that is loaded at run time.
PRIVATE = {"proto": {"common/rpc", "tests"}, "gpu": {"tests"}}

PLACES = {
    folder: (layer, column, step)
    for layer, columns in enumerate(LAYERS)
    for column, folders in enumerate(columns)
    for step, folder in enumerate(folders)
}
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]')


def folder_of(path: str) -> str | None:
    """The deepest listed folder that holds this path."""
    return next((str(folder) for folder in Path(path).parents if str(folder) in PLACES), None)


def problem(source: str, header: str) -> str | None:
    """Says why `source` may not include `header`, if it may not."""
    if ".." in Path(header).parts:
        return "an include must give the path from the project's root"
    user, used = folder_of(source), folder_of(header)
    if user is None:
        return "this file's folder is in no layer"
    if used is None or used == user:
        return None
    if user not in PRIVATE.get(used, {user}):
        return f"only {' and '.join(sorted(PRIVATE[used]))} may include {used}"
    (layer, column, step), (used_layer, used_column, used_step) = PLACES[user], PLACES[used]
    if used_layer < layer or ((used_layer, used_column) == (layer, column) and used_step < step):
        return None
    return f"{user} may not include {used}, which is not below it"


def main() -> int:
    words = ["git", "ls-files", "-co", "--exclude-standard", "*.cc", "*.h", "*.cu", "*.cuh"]
    sources = subprocess.run(words, check=True, capture_output=True, text=True).stdout.splitlines()
    failures = 0
    for source in filter(lambda name: Path(name).exists(), sources):
        for number, line in enumerate(Path(source).read_text().splitlines(), 1):
            include = INCLUDE.match(line)
            if include and (reason := problem(source, include[1])):
                print(f"{source}:{number}: {include[1]}: {reason}")
                failures += 1
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
