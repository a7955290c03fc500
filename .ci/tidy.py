"""Runs clang-tidy on every C++ and CUDA source of the build, and remembers what has passed.

Usage: tidy.py CACHE_FOLDER, from the project's root, after a full build.

The build compiles each target's sources as one unit, and so does this script, which is several
times as fast as one file at a time. It joins their text instead of including them, because some
checks look only at the main file.
"""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

ROOT = Path.cwd()
BUILD = ROOT / "build"
FLAGS = ["-std=c++20", "-Wall", "-Wextra", "-Wthread-safety", "-Wno-missing-field-initializers"]


def output(*words: str) -> str:
    return subprocess.run(words, check=True, capture_output=True, text=True).stdout


@cache
def digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()


@cache
def settings_files() -> list[str]:
    return output("git", "ls-files", "*.clang-tidy").split()


def flags_of(words: list[str]) -> list[str]:
    """The build's include paths and macros."""
    flags = ["-xc++", *FLAGS]
    for before, word in zip(["", *words], words, strict=False):
        if word.startswith(("-I", "-D", "-isystem")) or before == "-isystem":
            flags += word.split("=", 1) if word.startswith("-isystem=") else [word]
    return flags


def sources_of(entry: dict[str, str]) -> list[Path]:
    """The sources that this command compiles, without the generated ones."""
    unit = Path(entry["file"])
    unity = unit.parent.name == "Unity"
    names = re.findall(r'#include "(.*)"', unit.read_text()) if unity else [unit]
    return [Path(name) for name in names if not Path(name).is_relative_to(BUILD)]


def run_tidy(sources: list[Path], flags: list[str]) -> str | None:
    """Returns what clang-tidy has found in these sources, or None if they are clean."""
    lines = [
        (f"{source}:{number}", line)
        for source in sources
        for number, line in enumerate(source.read_text().splitlines(keepends=True), 1)
    ]
    with tempfile.TemporaryDirectory() as scratch:
        # The joined file and the settings lie as in the checkout, so that the same settings apply.
        joined = Path(scratch) / sources[0].relative_to(ROOT)
        joined.parent.mkdir(parents=True)
        joined.write_text("".join(line for _, line in lines))
        for name in settings_files():
            (Path(scratch) / name).parent.mkdir(exist_ok=True)
            shutil.copy(name, Path(scratch) / name)
        checked = joined if len(sources) > 1 else sources[0]
        command = ["clang-tidy", "--quiet", str(checked), "--", *flags]
        done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode == 0:
        return None
    place = re.escape(str(joined)) + r":(\d+)"
    return re.sub(place, lambda found: lines[int(found[1]) - 1][0], done.stdout or done.stderr)


def check(entry: dict[str, str], passed: Path, setup: str) -> bool:
    sources = sources_of(entry)
    words = shlex.split(entry["command"])
    flags = flags_of(words)
    target = words[words.index("-o") + 1]
    included = output("ninja", "-C", str(BUILD), "-t", "deps", target).splitlines()[1:]
    inputs = [*sources, *(BUILD / line.strip() for line in included if line.strip())]
    inputs = [path for path in inputs if path.parent.name != "Unity"]  # it has the checkout's path
    key = " ".join([setup, *flags, *map(digest, inputs)]).replace(str(ROOT), "")
    mark = passed / hashlib.sha256(key.encode()).hexdigest()
    if mark.exists():
        return True
    if (findings := run_tidy(sources, flags)) is not None:
        print(findings, flush=True)
        return False
    mark.touch()
    return True


def main() -> int:
    passed = Path(sys.argv[1])
    passed.mkdir(parents=True, exist_ok=True)
    setup = output("clang-tidy", "--version")
    setup += "".join(digest(Path(name)) for name in settings_files())
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    # Clang 14 cannot read CUDA's headers, so the plug-in is checked as the host harness builds it.
    entries = [e for e in entries if sources_of(e) and "gpu/CMakeFiles" not in e["command"]]
    checked = {source for entry in entries for source in sources_of(entry)}
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: check(entry, passed, setup), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} units are clean ({len(checked)} sources)")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
