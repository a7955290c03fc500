"""The binding's CUDA branch, on the host harness, and what a script gets without the kernels."""

import os
import subprocess
import sys
from contextlib import nullcontext

import pytest
import torch

from tests.harness.paths import BIN
from tests.harness.processes import script_environment
from weir import _core
from weir.torch._device import client_device

PLUGIN = BIN.parent / "tests" / "cuda_host" / "script_plugin"

# A worker without PyTorch. On the harness it moves its tensors with copies that are still queued on
# its own stream when it calls the session.
WORKER = """
import array, ctypes, random, sys
from types import SimpleNamespace as Fields
from weir import _core

libraries, on_gpu = sys.argv[1], sys.argv[2] == "cuda"
cuda = ctypes.CDLL(libraries + "/libcuda.so.1")
pointer = cuda.script_stream.restype = cuda.script_allocate.restype = ctypes.c_void_p
cuda.script_copy.argtypes = [pointer, pointer, ctypes.c_size_t, ctypes.c_bool, pointer]
stream = cuda.script_stream()
hosts = [array.array("f", [0.5] * size) for size in (3000, 40, 9000)]
places = [host.buffer_info()[0] for host in hosts]
addresses = [cuda.script_allocate(4 * len(host)) for host in hosts] if on_gpu else places

def copy(upload):
    for host, place, address in zip(hosts, places, addresses) if on_gpu else []:
        ends = (address, place) if upload else (place, address)
        assert cuda.script_copy(*ends, 4 * len(host), upload, stream) == 0

copy(upload=True)
assert _core.gpu_problem(libraries, 0) == ""
tensors = [
    Fields(name=str(i), shape=[len(host)], type="F32", thresholded=True, exact=False, aliases=[],
           address=address)
    for i, (host, address) in enumerate(zip(hosts, addresses))
]
model = Fields(tensors=tensors, frozen={}, gpu=0 if on_gpu else None, stream=stream, threads=1,
               libraries=libraries, tables=[])
options = Fields(job="job.yaml", snapshot="", overrides=[], log_level="info", log_format="text",
                 name="", metrics_host="127.0.0.1", metrics_port=0, state_dir="", trace="")
notes = Fields(logged={}, state="", signature=[])
session = _core.Session(options, model)
session.join()
random.seed(1)
for _ in range(20):
    copy(upload=False)
    for host in hosts:
        for i in range(len(host)):
            host[i] += random.gauss(0, 0.01)
    copy(upload=True)
    session.step(True, [], notes)
session.close(notes)
copy(upload=False)
sys.stdout.buffer.write(b"".join(map(bytes, hosts)))
"""


def library(name):
    return subprocess.check_output(["c++", f"-print-file-name={name}"], text=True).strip()


@pytest.mark.parametrize("compression", [{"ratio": 50}, {"type": "bf16"}], ids=str)
def test_a_script_on_the_simulated_gpu_ends_with_the_weights_of_one_on_the_cpu(job, compression):
    environment = script_environment() | {
        "LD_PRELOAD": os.pathsep.join(map(library, ["libasan.so", "libstdc++.so"])),
        "LD_LIBRARY_PATH": str(PLUGIN),
        "ASAN_OPTIONS": "detect_leaks=0:detect_odr_violation=0",
    }

    def train(device):
        cluster = job.serve(1, {"compression": compression, "output": device})
        words = [sys.executable, "-c", WORKER, PLUGIN, device]
        done = subprocess.run(
            words, cwd=job.folder, env=environment, capture_output=True, timeout=300
        )
        assert done.returncode == 0, done.stderr.decode()
        for shard in cluster.daemons.values():
            shard.succeed()
        return torch.frombuffer(bytearray(done.stdout), dtype=torch.float32), done.stderr.decode()

    (on_gpu, log), (on_cpu, _) = train("cuda"), train("cpu")
    assert "bytes a weight" in log
    assert "on cuda:0 (host harness)" in log
    assert (on_gpu != 0.5).sum() > 1000
    assert torch.equal(on_gpu, on_cpu)
    assert torch.equal(on_gpu[:3000], job.saved("cuda/model.safetensors")["0"])


@pytest.mark.skipif(torch.cuda.is_available(), reason="Weir's kernels may run on this machine")
def test_without_kernels_the_client_works_in_host_memory_and_warns_once(monkeypatch):
    lines = []
    monkeypatch.setattr(torch.cuda, "device", lambda _: nullcontext())
    monkeypatch.setattr(_core, "log", lambda warning, text: lines.append((warning, text)))
    assert client_device([torch.device("cpu")]).type == "cpu"
    assert not lines
    assert client_device([torch.device("cuda:0"), torch.device("cuda:1")]).type == "cpu"
    ((warning, text),) = lines
    assert warning
    assert "host memory" in text
    assert "no NVIDIA driver" in text or "built without CUDA" in text
