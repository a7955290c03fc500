"""Choosing a device, and the self-test."""

import subprocess
from pathlib import Path

import pytest

from tests.harness.paths import BIN

PLUGIN = BIN.parent / "lib" / "libweir_cuda.so"


def test_the_self_test_checks_trains_and_times_the_cpu(project):
    report = project.json("selftest", "--device", "cpu")
    assert report["passed"]
    assert report["device"].startswith("cpu (")
    assert {"products, float32", "adamw", "largest entries"} < {c["name"] for c in report["checks"]}
    assert all(check["error"] <= check["limit"] for check in report["checks"])
    assert report["training"]["replicas_equal"]
    kernels = {kernel["name"]: kernel for kernel in report["kernels"]}
    assert kernels["fused pass"]["of_copy"] == pytest.approx(
        kernels["fused pass"]["gb_per_second"] / kernels["copy"]["gb_per_second"]
    )
    # A CPU with bfloat16 instructions is timed in that precision too.
    assert [step["parameters"] for step in report["steps"]] in ([14_520_058], [14_520_058] * 2)


def test_the_self_test_does_not_fall_back_to_the_cpu(project):
    assert "--device cuda: " in project.refusal("selftest", "--device", "cuda:999", status=1)


@pytest.mark.skipif(not PLUGIN.exists(), reason="built without CUDA")
def test_an_old_driver_is_reported_and_auto_chooses_the_cpu(project, monkeypatch):
    source = "int cuDriverGetVersion(int* version) { *version = 11040; return 0; }"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", project.folder / "libcuda.so.1"]
    subprocess.run(command, input=source, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(project.folder))
    cause = "the NVIDIA driver is too old: it supports CUDA 11.4, and this Weir needs CUDA 1"
    assert cause in project.refusal("selftest", "--device", "cuda", status=1)
    done = project.weir("run", "job.yaml", "--json")
    assert done.returncode == 0
    assert "using the CPU, not a GPU: " + cause in done.stderr


def test_a_cpu_trains_in_bfloat16_if_it_can_and_otherwise_says_so(project):
    exact = project.json("run", "job.yaml", "--device", "cpu")
    settings = {"training.precision": "bf16"}
    done = project.weir("run", "job.yaml", "--device", "cpu", "--restart", settings=settings)
    loose = project.summary()
    native = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert ("this CPU has no bfloat16 products" in done.stderr) != native
    assert loose["train_loss"] == pytest.approx(exact["train_loss"], rel=0.1)
    assert (loose["test_loss"] == exact["test_loss"]) != native
