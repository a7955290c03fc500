"""The wheels in dist, on a machine that has only glibc 2.28, GCC 8's libraries and a Python.

That machine is a root folder made of conda-forge's packages, with a network of its own.
"""

import json
import re
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pytest

from tests.harness.namespaces import Host, hosts
from tests.harness.paths import ROOT

VERSIONS = ["3.10", "3.11", "3.12", "3.13"]
# The tests' PyTorch is several gigabytes, so it is borrowed by the Python that it was built for.
TORCH_VERSION = "{}.{}".format(*sys.version_info)
DATA = Path("/usr/share/datasets/fashion-mnist")

# This script's arguments are the root, the folder to borrow packages from, and a command.
ENTER = """
mount -t proc proc "$1/proc"
mount --bind -o ro "$2" "$1/borrowed"
mount -t tmpfs -o mode=755 tmpfs "$1/dev"
cp -a /dev/{null,zero,random,urandom} "$1/dev"
mkdir "$1/dev/shm"
exec env -i HOME=/tmp USER=root PATH=/python/bin "$(type -P unshare)" --root="$1" --wd=/tmp "${@:3}"
"""

# A worker that uses Python's ssl, grpcio and protobuf while Weir's own connection is open.
SCRIPT = """
import {imports}
import weir.torch
from concurrent.futures import ThreadPoolExecutor

def read(name):
    return open(f"tls/{{name}}", "rb").read()

model = torch.nn.Linear(4, 2)
with weir.torch.DistributedOptimizer(torch.optim.Adam(model.parameters()), model) as optimizer:
    for _ in range(20):
        optimizer.zero_grad()
        model(torch.ones(4)).square().sum().backward()
        optimizer.step()
    ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER).load_cert_chain("tls/server.pem", "tls/server.key")
    assert google.protobuf.struct_pb2.Value(bool_value=True).SerializeToString()
    server = grpc.server(ThreadPoolExecutor(1))
    keys = [(read("server.key"), read("server.pem"))]
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials(keys))
    server.start()
    trust = grpc.ssl_channel_credentials(read("ca.pem"))
    name = [("grpc.ssl_target_name_override", "shards")]
    with grpc.secure_channel(f"127.0.0.1:{{port}}", trust, name) as channel:
        grpc.channel_ready_future(channel).result(30)
    server.stop(0).wait()

# An exception from the C++ code must reach Python.
try:
    weir.torch.DistributedOptimizer(torch.optim.Adam(model.parameters()), model, "missing.yaml")
    raise AssertionError("the missing file was accepted")
except weir.JobError:
    pass
"""


@dataclass(frozen=True)
class OldMachine:
    root: Path
    host: Host
    version: str

    @property
    def packages(self) -> Path:
        return self.root / f"python/lib/python{self.version}/site-packages"

    def run(self, *words: str) -> str:
        """Runs a command in the machine's /tmp, and returns all that it printed."""
        spaces = ["unshare", "--mount", "--pid", "--kill-child"]
        enter = ["bash", "-ec", ENTER, "enter", str(self.root), sysconfig.get_path("purelib")]
        done = subprocess.run(
            [*self.host.prefix, *spaces, *enter, *words],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=300,
        )
        assert done.returncode == 0, done.stdout
        return done.stdout


def environment(name: str, *packages: str) -> Path:
    script = ROOT / "deploy/wheel/environment.sh"
    return Path(subprocess.check_output([script, name, *packages], text=True).strip())


def make_root(root: Path, version: str) -> None:
    system = environment("old-system", "sysroot_linux-64=2.28", "libstdcxx-ng=8", "libgcc-ng=8")
    shutil.copytree(system / "x86_64-conda-linux-gnu/sysroot/lib64", root / "lib64", symlinks=True)
    python = environment(f"old-python{version}", f"python={version}", "pip")
    shutil.copytree(python, root / "python", symlinks=True)
    # conda's Python comes with recent versions of these, which a machine's Python does not.
    for name in ("libstdc++.so.6", "libgcc_s.so.1"):
        shutil.copy(system / "lib" / name, root / "lib64")
        for recent in root.glob(f"python/lib/{name.partition('.')[0]}.*"):
            recent.unlink()
    for folder in ("borrowed", "dev", "etc", "proc", "tmp", "wheels"):
        (root / folder).mkdir()
    (root / "etc/hosts").write_text("127.0.0.1 localhost\n")
    for wheel in ROOT.glob("dist/weir_train-*manylinux*.whl"):
        shutil.copy(wheel, root / "wheels")


@pytest.fixture(scope="module", params=VERSIONS)
def machine(
    request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory
) -> Iterator[OldMachine]:
    """A machine on which pip has chosen a wheel and installed it, with no other package at hand."""
    root = tmp_path_factory.mktemp("root")
    make_root(root, request.param)
    with hosts(1) as (host,):
        made = OldMachine(root, host, request.param)
        facts = made.run("python", "-c", "import os; print(os.confstr('CS_GNU_LIBC_VERSION'))")
        assert facts == "glibc 2.28\n"
        made.run("python", "-m", "pip", "install", "--no-index", "-f", "/wheels", "weir-train")
        yield made
    shutil.rmtree(root)


@pytest.fixture
def with_torch(machine: OldMachine) -> Iterator[OldMachine]:
    if machine.version != TORCH_VERSION:
        pytest.skip(f"the tests' PyTorch is for Python {TORCH_VERSION}")
    link = machine.packages / "borrowed.pth"
    link.write_text("/borrowed")
    yield machine
    link.unlink()


def test_a_built_in_model_trains_over_tls_without_pytorch(machine: OldMachine) -> None:
    shutil.copytree(DATA, machine.root / DATA.relative_to("/"))
    shutil.copy(ROOT / "examples/fashion.yaml", machine.root / "tmp")
    job = ["fashion.yaml", "--set=training.epochs=1", "--set=security.dir=keys"]
    machine.run("weir", "certs", *job, "-o", "keys")
    machine.run("weir", "run", *job, "--set=cluster.workers=2")
    summary = json.loads((machine.root / "tmp/runs/fashion/summary.json").read_text())
    assert summary["test_accuracy"] > 0.8


def test_no_symbol_is_shared_with_the_other_libraries_of_a_process(machine: OldMachine) -> None:
    # Libraries that are loaded globally take precedence over a module's own. The plug-in is loaded
    # too, on a machine without a driver or any other part of CUDA.
    load = """if True:
        import ctypes, os, pathlib, sys
        sys.setdlopenflags(os.RTLD_GLOBAL | os.RTLD_NOW)
        ctypes.CDLL("libstdc++.so.6", ctypes.RTLD_GLOBAL)
        import ssl, zlib, weir._core
        for plugin in pathlib.Path(weir.__file__).parent.glob("lib/libweir_cuda_delta.so"):
            ctypes.CDLL(str(plugin)).kWeirCudaPlugin
    """
    traced = "import os, sys; os.execve(sys.executable, sys.argv[1:], {'LD_DEBUG': 'bindings'})"
    log = machine.run("python", "-c", traced, "/python/bin/python", "-c", load)
    crossings = {
        Path(other).name.partition(".")[0]
        for pair in re.findall(r"binding file (\S+) \[0\] to (\S+)", log)
        for own, other in (pair, pair[::-1])
        if "/weir/" in own and "/weir/" not in other
    }
    glibc = {"ld-linux-x86-64", "libc", "libdl", "libm", "libpthread", "librt"}
    assert crossings - glibc == {"libgcc_s", "python"}


def test_every_bundled_library_has_a_licence_and_none_is_nvidias(machine: OldMachine) -> None:
    package = machine.packages / "weir"
    for name in ("libgrpc", "libstdcxx", "onednn", "openssl", "pybind11"):
        assert list((package / "licenses" / name).iterdir())
    assert not [file for file in package.glob("lib/*") if re.search(r"(lib|-)cu", file.name)]


@pytest.mark.parametrize(
    "imports",
    [
        "weir._core, ssl, grpc, google.protobuf.struct_pb2, torch",
        "torch, google.protobuf.struct_pb2, grpc, ssl, weir._core",
    ],
    ids=["weir first", "weir last"],
)
def test_a_script_trains_beside_grpcio_protobuf_and_ssl(
    with_torch: OldMachine, imports: str
) -> None:
    folder = with_torch.root / "tmp"
    job = {"cluster": {"workers": 2}, "security": {"dir": "tls", "server_name": "shards"}}
    (folder / "job.yaml").write_text(json.dumps(job))
    (folder / "train.py").write_text(SCRIPT.format(imports=imports))
    shutil.rmtree(folder / "tls", ignore_errors=True)
    with_torch.run("weir", "certs", "job.yaml", "-o", "tls")
    printed = with_torch.run("weir", "run", "job.yaml", "--restart", "--", "python", "train.py")
    assert "finished: 20 steps" in printed
