"""Where the repository and the built programs are. WEIR_BIN selects another build's `bin`."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("WEIR_BIN", ROOT / "build" / "bin"))
WEIR = str(BIN / "weir")
