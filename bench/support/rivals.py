"""Installs a rival's packages outside the checkout, apart from the packages that the tests use."""

import subprocess
import sys

from tests.harness.paths import CACHE


def use_rival(name: str, packages: list[str], dependencies: list[str]) -> None:
    """Makes `packages` importable. They run on this environment's PyTorch.

    `dependencies` are the other packages that they need.
    """
    folder = CACHE / name
    if not (folder / "complete").exists():
        install = [sys.executable, "-m", "pip", "install", "--quiet", f"--target={folder}"]
        subprocess.run([*install, "--no-deps", *packages], check=True, timeout=1800)
        subprocess.run([*install, *dependencies], check=True, timeout=1800)
        (folder / "complete").touch()
    sys.path.append(str(folder))
