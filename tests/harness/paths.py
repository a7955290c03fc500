"""Where the repository and the built programs are. WEIR_BIN selects another build's `bin`."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("WEIR_BIN", ROOT / "build" / "bin"))
WEIR = str(BIN / "weir")
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "weir")


def released_bin() -> Path:
    """Returns the `bin` folder of the last release, which is built on first use."""
    script = ROOT / "tests" / "release" / "build_commit.sh"
    folder = subprocess.run([script], check=True, stdout=subprocess.PIPE, text=True).stdout
    return Path(folder.strip()) / "build" / "bin"
