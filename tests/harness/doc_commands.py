"""Runs the commands from a page of the docs, with network namespaces in place of its VMs."""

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


def code_blocks(page: str, language: str) -> list[str]:
    """Returns the fenced blocks in `language` of the page at this path from the root."""
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.M | re.S)


def write_fake_ssh(folder: Path, logins: Mapping[str, Sequence[str]]) -> None:
    """Writes `ssh` and `scp` scripts into `folder` that reach only the hosts in `logins`.

    `logins` maps each host's name to a command prefix that runs a command on that host.
    """
    cases = "\n".join(f"{host}) enter=({shlex.join(words)}) ;;" for host, words in logins.items())
    folder.mkdir(exist_ok=True)
    for name, text in (("ssh", SSH.format(cases=cases)), ("scp", SCP)):
        (folder / name).write_text(text)
        (folder / name).chmod(0o755)


def run(commands: str, folder: Path, tools: Sequence[Path], prefix: Sequence[str]) -> str:
    """Runs `commands` in bash and returns their output. Raises an error if one of them fails.

    The folders in `tools` come first on the PATH, and `prefix` selects the host.
    """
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
