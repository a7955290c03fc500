"""`weir run`, which runs a whole job on one machine."""

import json
import os
import pty
import signal
import subprocess

import numpy as np
import pytest
from safetensors import safe_open
from safetensors.numpy import load_file

from tests.harness.paths import ROOT, WEIR
from tests.harness.processes import alive, report, wait_for

OUTPUT_FILES = [
    "checkpoints",
    "history.jsonl",
    "model.safetensors",
    "report.html",
    "summary.json",
    "workers",
]
FOREVER = {"training.epochs": 10**6}


def test_the_fashion_job_learns_with_930_times_less_traffic_than_dense():
    runs = [report("run", ROOT / "examples" / "fashion.yaml", {"seed": seed}) for seed in range(3)]
    assert np.mean([summary["test_accuracy"] for summary in runs]) >= 0.885
    for summary in runs:
        assert (summary["steps"], summary["samples"]) == (1410, 360_000)
        dense = 4 * summary["parameters"] * 4 * summary["steps"]
        assert dense / summary["bytes_pushed"] >= 930
        assert dense / summary["bytes_pulled"] >= 930


@pytest.mark.parametrize(
    ("settings", "accuracy"),
    [
        ({"consistency.mode": "ssp"}, 0.883),
        ({"consistency.mode": "async"}, 0.883),
        ({"compression.threshold": 0.001}, 0.88),
    ],
)
def test_the_fashion_job_learns_in_ssp_in_async_and_with_a_fixed_threshold(settings, accuracy):
    summary = report("run", ROOT / "examples" / "fashion.yaml", settings)
    assert summary["test_accuracy"] >= accuracy
    assert summary["push_ratio"] >= 100


def test_a_job_leaves_its_model_summary_and_history(project):
    done = project.weir("run", "job.yaml")
    assert done.returncode == 0, done.stderr
    assert "blobs finished: 32 steps, 2,002 samples" in done.stdout
    assert done.stderr.count("momentum 0.9 becomes 0.5") == 1
    assert "\r" not in done.stderr
    assert "warning" not in done.stderr
    assert sorted(os.listdir(project.out)) == OUTPUT_FILES

    summary = project.summary()
    assert (summary["state"], summary["max_staleness"]) == ("finished", 0)
    assert summary["parameters"] == 21 * 600 + 601 * 500 + 501 * 4
    assert summary["test_accuracy"] > 0.95
    assert summary["samples_per_second"] == pytest.approx(2002 / summary["train_seconds"])
    lines = map(json.loads, (project.out / "history.jsonl").read_text().splitlines())
    events = [(line["event"], line["epoch"]) for line in lines if line["event"] != "progress"]
    events.remove(("checkpoint", 2))
    assert events == [("start", 0), ("evaluation", 1), ("evaluation", 2), ("end", 2)]

    with safe_open(project.out / "model.safetensors", "numpy") as model:
        assert model.metadata()["format_version"] == "1"
        assert json.loads(model.metadata()["layers"])[1] == {"dropout": {"rate": 0.1}}
        assert model.get_tensor("layers.2.weight").shape == (500, 600)


@pytest.mark.parametrize("compression", ["threshold", "none"])
def test_sync_gives_the_same_file_for_any_shards_and_threads(project, compression):
    models = set()
    for shards, threads in ((1, 1), (1, 1), (2, 2), (3, 4)):
        settings = {"cluster.servers": shards, "training.threads": threads, "cluster.workers": 3}
        project.json(
            "run", "job.yaml", "--restart", settings={**settings, "compression.type": compression}
        )
        models.add((project.out / "model.safetensors").read_bytes())
    assert len(models) == 1


@pytest.mark.parametrize("mode", ["ssp", "async"])
@pytest.mark.parametrize(("compression", "ratio"), [("threshold", 100), ("bf16", 2), ("none", 1)])
def test_each_mode_and_compression_works_over_grpc(project, mode, compression, ratio):
    settings = {"consistency.mode": mode, "compression.type": compression, "training.epochs": 4}
    summary = project.json("run", "job.yaml", settings=settings)
    assert summary["samples"] == 4004
    assert summary["test_accuracy"] > 0.9
    assert summary["push_ratio"] == pytest.approx(ratio, rel=0.08)


def test_a_finished_job_is_only_replaced_with_restart(project):
    project.json("run", "job.yaml")
    before = load_file(project.out / "model.safetensors")["layers.0.bias"]
    assert "--restart" in project.refusal("run", "job.yaml", settings={"seed": 1})
    assert np.array_equal(load_file(project.out / "model.safetensors")["layers.0.bias"], before)
    project.json("run", "job.yaml", "--restart", settings={"seed": 1})
    assert not np.array_equal(load_file(project.out / "model.safetensors")["layers.0.bias"], before)


def test_two_jobs_cannot_share_an_output(project):
    project.start("run", settings=FOREVER)
    project.await_status(lambda status: status["steps"] > 0)
    assert "another job is running in out" in project.refusal("run", "job.yaml", "--restart")
    assert project.json("status", "job.yaml")["state"] == "running"


def test_a_loss_that_turns_nan_fails_once_with_advice(project):
    settings = {"model.layers.2.dense.activation": "relu", "training.optimizer.lr": 1e4}
    done = project.weir("run", "job.yaml", settings=settings)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.count("training diverged") == 1
    assert "lower training.optimizer.lr" in done.stderr
    assert project.summary()["state"] == "failed"
    assert not (project.out / "model.safetensors").exists()


@pytest.mark.parametrize(
    ("number", "status"), [(signal.SIGINT, 75), (signal.SIGTERM, 75), (signal.SIGKILL, -9)]
)
def test_no_process_outlives_the_run(project, number, status):
    run = project.start("run", settings=FOREVER)
    project.await_status(lambda status: status["steps"] > 0)
    children = run.children()
    assert len(children) == 4
    os.kill(run.popen.pid, number)
    assert run.wait() == status
    wait_for(lambda: not any(map(alive, children)), 10)
    if status == 75:
        assert project.summary()["state"] == "stopped"


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_to_every_process_still_leaves_a_summary_and_a_checkpoint(project, number):
    run = project.start("run", settings=FOREVER)
    project.await_status(lambda status: status["steps"] > 0)
    children = run.children()
    for pid in [run.popen.pid, *children, run.popen.pid, children[0]]:
        os.kill(pid, number)
    assert run.wait() == 75
    assert project.summary()["state"] == "stopped"
    assert project.summary()["checkpoint_samples"] > 0
    assert not (project.out / "endpoints.json").exists()


def test_a_threshold_that_nothing_crosses_gives_one_warning(project):
    done = project.weir("run", "job.yaml", settings={"compression.threshold": 10})
    assert done.stderr.count("lower compression.threshold") == 1


def test_a_terminal_gets_one_line_redrawn_in_place(project):
    ours, theirs = pty.openpty()
    command = [WEIR, "run", "job.yaml", "--set", "training.epochs=1000000"]
    environment = {**os.environ, "TERM": "xterm"}
    with subprocess.Popen(command, cwd=project.folder, stderr=theirs, env=environment) as run:
        os.close(theirs)
        screen = b""
        while screen.count(b"x down") < 3:
            screen += os.read(ours, 4096)
        run.terminate()
    os.close(ours)
    assert b"\n" not in screen[screen.index(b"\repoch") :]
    for word in (b"loss", b"samples/s", b"x up", b"left"):
        assert word in screen


def test_the_program_needs_no_cuda_library(project):
    libraries = subprocess.run(["ldd", WEIR], check=True, capture_output=True, text=True).stdout
    assert "libgrpc" in libraries
    assert "libcuda" not in libraries
    assert "libcublas" not in libraries
    done = project.weir("run", "job.yaml", "--device", "cuda:999")
    assert done.returncode == 1
    assert done.stderr.count("--device cuda: ") == 1
