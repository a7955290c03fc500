"""Fixtures for jobs that mix this build with a release. `./build.sh test-release` runs them."""

import pytest

from tests.harness.paths import BIN, released_bin
from tests.system.conftest import project  # noqa: F401


@pytest.fixture(scope="session")
def builds():
    """The `bin` folders of the last release and of this checkout."""
    return {"released": released_bin(), "new": BIN}
