"""Runs the commands that a page of the manual gives, on hosts that stand in for its VMs."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from tests.harness.paths import ROOT

SSH = """#!/usr/bin/env bash
case $1 in
{cases}
*) echo "no host $1" >&2; exit 255 ;;
esac
exec "${{enter[@]}}" bash -c "${{*:2}}"
"""
SCP = """#!/usr/bin/env bash
set -eo pipefail
if [[ $1 == -r ]]; then shift; fi
to=${!#}
for file in "${@:1:$#-1}"; do
  tar -C "$(dirname "$file")" -c "$(basename "$file")" | ssh "${to%%:*}" tar -x -C "./${to#*:}"
done
"""


def blocks(page: str, language: str) -> list[str]:
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def make_stand_ins(folder: Path, logins: Mapping[str, Sequence[str]]) -> None:
    """Writes an `ssh` and an `scp`. Each host's login runs the command that follows it there."""
    cases = "\n".join(f"{host}) enter=({shlex.join(words)}) ;;" for host, words in logins.items())
    folder.mkdir(exist_ok=True)
    for name, text in (("ssh", SSH.format(cases=cases)), ("scp", SCP)):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def follow(commands: str, folder: Path, tools: Sequence[Path], prefix: Sequence[str]) -> str:
    """Returns what they print. Any that fails is an error."""
    path = os.pathsep.join([*map(str, tools), os.environ["PATH"]])
    done = subprocess.run(
        [*prefix, "bash", "-eo", "pipefail", "-c", commands],
        cwd=folder,
        env={**os.environ, "PATH": path},
        capture_output=True,
        text=True,
        timeout=900,
    )
    if done.returncode != 0:
        raise RuntimeError(done.stdout + done.stderr)
    return done.stdout
