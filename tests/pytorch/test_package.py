"""What `pip install .` builds, in a virtual environment of its own.

tests/deploy/test_wheels.py checks the wheels for other machines.
"""

import importlib.metadata
import os
import re
import subprocess
import sys
import sysconfig

import pytest

from tests.harness.paths import BIN, ROOT

pytestmark = pytest.mark.timeout(3000)


@pytest.fixture(scope="module")
def venv(tmp_path_factory):
    """An environment with the wheel. It shares the tests' PyTorch, which is several gigabytes."""
    folder = tmp_path_factory.mktemp("wheel")
    pip = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
    # With the same flags as the main build, ccache already has nearly every object.
    werror = re.search(r"^WEIR_WERROR:BOOL=(.*)", (BIN.parent / "CMakeCache.txt").read_text(), re.M)
    options = ["--no-deps", f"--config-settings=cmake.define.WEIR_WERROR={werror[1]}"]
    subprocess.run([*pip, "wheel", *options, "--wheel-dir", folder, ROOT], check=True)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder / "venv"], check=True)
    (wheel,) = folder.glob("weir_train-*.whl")
    subprocess.run(
        [*pip, "--python", folder / "venv/bin/python", "install", "--no-deps", wheel], check=True
    )
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return folder / "venv"


def run(venv, words, folder):
    environment = {"PATH": f"{venv / 'bin'}{os.pathsep}{os.defpath}"}
    done = subprocess.run(
        words, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_the_wheel_alone_runs_a_job(venv, job):
    job.script("with weir.torch.DistributedOptimizer(inner, model) as optimizer: learn(optimizer)")
    assert "finished: 1 steps" in run(
        venv, ["weir", "run", "job.yaml", "--", "python", "train.py"], job.folder
    )
    assert set(job.saved()) == {"weight", "bias"}


def test_built_in_models_need_no_pytorch(venv, tmp_path):
    (borrowed,) = venv.glob("lib/*/site-packages/borrowed.pth")
    hidden = borrowed.rename(tmp_path / "hidden")
    try:
        words = ["weir", "run", ROOT / "examples/fashion.yaml", "--set=training.epochs=1"]
        assert "finished" in run(venv, words, tmp_path)
    finally:
        hidden.rename(borrowed)


def test_the_wheel_does_not_need_pytorch(venv):
    (package,) = venv.glob("lib/*/site-packages/weir")
    (extension,) = package.glob("_core*.so")
    for file in (package / "bin" / "weir", extension):
        assert not re.search(r"lib(torch|c10)", run(venv, ["ldd", file], venv))
    (record,) = package.parent.glob("weir_train-*.dist-info")
    needs = importlib.metadata.Distribution.at(record).requires
    assert needs
    assert all("extra ==" in need for need in needs)


@pytest.mark.parametrize(
    "modules",
    [
        "weir._core, grpc, google.protobuf.struct_pb2",
        "grpc, google.protobuf.struct_pb2, weir._core",
    ],
)
def test_the_wheel_works_beside_grpcio_and_protobuf_in_either_import_order(venv, job, modules):
    cluster = job.serve(1)
    job.script(f"""
        with weir.torch.DistributedOptimizer(inner, model, "job.yaml") as optimizer:
            with grpc.insecure_channel({cluster.settings["cluster.servers"][0]!r}) as channel:
                check = channel.unary_unary("/grpc.health.v1.Health/Check")
                assert check(b"", timeout=10) == b"\\x08\\x01"
            assert google.protobuf.struct_pb2.Value(bool_value=True).SerializeToString()
            learn(optimizer)
    """)
    run(venv, ["python", "-c", f"import {modules}; exec(open('train.py').read())"], job.folder)
    assert cluster.finish()["steps"] == 1
