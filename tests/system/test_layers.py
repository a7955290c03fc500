"""The check of the source's layers, which CI runs."""

import subprocess
import sys

import pytest

from tests.harness.paths import ROOT


@pytest.mark.parametrize(
    ("source", "header", "complaint"),
    [
        ("server/node/a.cc", "server/shard/b.h", None),
        ("cli/a.cc", "common/base/b.h", None),
        ("common/rpc/a.cc", "proto/weir.pb.h", None),
        ("common/base/a.h", "common/job/b.h", "common/base may not include common/job"),
        ("server/shard/a.cc", "server/node/b.h", "server/shard may not include server/node"),
        ("worker/client/a.cc", "server/shard/b.h", "worker/client may not include server/shard"),
        ("server/service/a.cc", "proto/weir.pb.h", "only common/rpc and tests may include proto"),
        ("common/base/a.h", "../job/b.h", "the path from the project's root"),
        ("elsewhere/a.cc", "common/base/b.h", "is in no layer"),
    ],
)
def test_an_include_against_the_layers_fails(tmp_path, source, header, complaint):
    subprocess.run(["git", "init", "--quiet"], cwd=tmp_path, check=True)
    (tmp_path / source).parent.mkdir(parents=True)
    (tmp_path / source).write_text(f'#include "{header}"\n')
    command = [sys.executable, ROOT / ".ci" / "layers.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == (1 if complaint else 0), done.stderr
    assert complaint in done.stdout if complaint else not done.stdout
