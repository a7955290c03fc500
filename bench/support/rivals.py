"""Installs a rival's packages outside the checkout, apart from the packages that the tests use."""

import subprocess
import sys
from pathlib import Path

from tests.harness.paths import CACHE


def install_rival(name: str, packages: list[str], dependencies: list[str]) -> Path:
    """Returns a folder to import from, with exactly `packages`, and `dependencies` with theirs."""
    folder = CACHE / name
    if not (folder / "complete").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}"]
        subprocess.run([*install, "--no-deps", *packages], check=True, timeout=1800)
        subprocess.run([*install, *dependencies], check=True, timeout=1800)
        (folder / "complete").touch()
    return folder
