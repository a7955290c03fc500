"""Runs clang-tidy on every C++ and CUDA source of the build, and remembers what has passed.

Usage: tidy.py CACHE_FOLDER, from the project's root, after a full build.
"""

import hashlib
import json
import os
import shlex
import subprocess
import sys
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


def flags_of(words: list[str]) -> list[str]:
    """The build's include paths and macros."""
    flags = ["-xc++", *FLAGS]
    for before, word in zip(["", *words], words, strict=False):
        if word.startswith(("-I", "-D", "-isystem")) or before == "-isystem":
            flags += word.split("=", 1) if word.startswith("-isystem=") else [word]
    return flags


def check(entry: dict[str, str], passed: Path, setup: str) -> bool:
    source = Path(entry["file"])
    words = shlex.split(entry["command"])
    flags = flags_of(words)
    target = words[words.index("-o") + 1]
    included = output("ninja", "-C", str(BUILD), "-t", "deps", target).splitlines()[1:]
    inputs = [source, *(BUILD / line.strip() for line in included if line.strip())]
    key = " ".join([setup, *flags, *map(digest, inputs)]).replace(str(ROOT), "")
    mark = passed / hashlib.sha256(key.encode()).hexdigest()
    if mark.exists():
        return True
    command = ["clang-tidy", "--quiet", str(source), "--", *flags]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode != 0:
        print(done.stdout or done.stderr, flush=True)
        return False
    mark.touch()
    return True


def main() -> int:
    passed = Path(sys.argv[1])
    passed.mkdir(parents=True, exist_ok=True)
    settings = output("git", "ls-files", "*.clang-tidy").split()
    setup = output("clang-tidy", "--version") + "".join(digest(Path(name)) for name in settings)
    entries = json.loads((BUILD / "compile_commands.json").read_text())
    # Clang 14 cannot read CUDA's headers, so the plug-in is checked as the host harness builds it.
    entries = [
        entry
        for entry in entries
        if not Path(entry["file"]).is_relative_to(BUILD)
        and "gpu/CMakeFiles" not in entry["command"]
    ]
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        results = list(pool.map(lambda entry: check(entry, passed, setup), entries))
    print(f"clang-tidy: {sum(results)} of {len(results)} files are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
