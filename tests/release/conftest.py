"""Fixtures for jobs that mix this build with a release. `./build.sh test-release` runs them."""

import subprocess
from pathlib import Path

import pytest

from tests.harness.paths import BIN, ROOT
from tests.system.conftest import project  # noqa: F401


@pytest.fixture(scope="session")
def builds():
    """The `bin` folders of the last release and of this checkout."""
    script = ROOT / "tests" / "release" / "build_commit.sh"
    folder = subprocess.run([script], check=True, stdout=subprocess.PIPE, text=True).stdout.strip()
    return {"released": Path(folder) / "build" / "bin", "new": BIN}
