"""Writing checkpoints, and resuming or exporting from them."""

import os
import shutil
import signal
import subprocess

import pytest

from tests.harness.cluster import scrape
from tests.harness.paths import ROOT
from tests.harness.processes import wait_for

LONG = {"training.epochs": 40}
FOREVER = {"training.epochs": 10**6}


def interrupt(project, settings, how):
    """Starts the job and ends it early. `how` is "stop", "crash" or "ctrl-c"."""
    run = project.start("run", settings=settings)
    project.await_status(lambda status: status["steps"] > 20)
    if how == "stop":
        assert project.json("stop", "job.yaml")["stop_reason"] == "weir stop"
        assert run.wait() == 0
    elif how == "crash":
        project.await_status(lambda status: "checkpoint_samples" in status)
        children = run.children()
        for pid in [run.popen.pid, *children]:
            os.kill(pid, signal.SIGKILL)
        wait_for(lambda: project.weir("status", "job.yaml").returncode == 1)
    else:  # a terminal sends Ctrl-C to every process of the group
        for pid in [run.popen.pid, *run.children()]:
            os.kill(pid, signal.SIGINT)
        assert run.wait() == 75


def newest(project):
    return max((project.out / "checkpoints").glob("*.ckpt"))


@pytest.mark.parametrize(
    ("how", "compression"),
    [("stop", "threshold"), ("stop", "none"), ("ctrl-c", "threshold"), ("crash", "threshold")],
)
def test_an_interrupted_sync_job_resumes_to_the_same_bits(project, how, compression):
    settings = {**LONG, "compression.type": compression, "checkpoint.every": 30}
    project.json("run", "job.yaml", settings={**settings, "output": "whole"})
    interrupt(project, settings, how)
    assert how == "crash" or project.summary()["state"] == "stopped"
    summary = project.json("run", "job.yaml", settings={**settings, "cluster.servers": 3})
    assert (summary["state"], summary["samples"]) == ("finished", 40_040)
    assert project.history().count("resume") == 1
    whole = (project.folder / "whole" / "model.safetensors").read_bytes()
    assert (project.out / "model.safetensors").read_bytes() == whole
    assert len(os.listdir(project.out / "checkpoints")) == 3


def test_more_epochs_extend_a_finished_job_with_other_workers(project):
    project.json("run", "job.yaml")
    assert "raise training.epochs" in project.refusal("run", "job.yaml")
    summary = project.json("run", "job.yaml", settings={"training.epochs": 3, "cluster.workers": 3})
    assert summary["samples"] == 3003
    assert sum(worker["samples"] for worker in summary["workers"]) == 1001


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"model.layers.0.dense.units": 9}, "the checkpoints of another model"),
        ({"data.test": None}, "but the checkpoint has 1001 and 300"),
    ],
)
def test_a_job_refuses_and_keeps_the_checkpoints_of_another_model(project, change, cause):
    project.json("run", "job.yaml")
    before = newest(project).read_bytes()
    assert cause in project.refusal("run", "job.yaml", settings={**FOREVER, **change})
    assert newest(project).read_bytes() == before


def test_damage_falls_back_to_an_older_checkpoint_with_a_warning_and_never_to_step_0(project):
    project.json("run", "job.yaml", settings={"checkpoint": {"every": 20, "keep": 2}})
    damaged = newest(project)
    os.truncate(damaged, 1000)
    done = project.weir("export", "job.yaml", "-o", "older")
    assert (done.returncode, done.stderr.count("is damaged")) == (0, 1)
    done = project.weir("run", "job.yaml", settings={"training.epochs": 3})
    assert done.returncode == 0
    assert f"{damaged.name} is damaged: it is cut short; falling back to" in done.stderr

    for path in (project.out / "checkpoints").glob("*.ckpt"):
        os.truncate(path, 1000)
    done = project.weir("run", "job.yaml", settings={"training.epochs": 4})
    assert done.returncode == 2
    assert "no checkpoint can be read" in done.stderr.splitlines()[-1]


def test_export_writes_the_last_checkpoint_of_a_job_that_is_not_running(project):
    assert "no job is running" in project.refusal("export", "job.yaml", "-o", "model", status=1)
    interrupt(project, FOREVER, "stop")
    assert project.json("export", "job.yaml", "-o", "model")["source"].endswith(".ckpt")
    stopped = (project.out / "model.safetensors").read_bytes()
    assert (project.folder / "model").read_bytes() == stopped


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting a small disk needs root")
def test_a_full_disk_is_reported_and_training_goes_on(project):
    folder = project.out / "checkpoints"
    folder.mkdir(parents=True)
    mount = 'mount -t tmpfs -o size=64k none "$0" && exec "$@"'
    if subprocess.run(["unshare", "--mount", "true"]).returncode != 0:
        pytest.skip("this machine has no mount namespaces")
    cluster = project.cluster({"checkpoint.every": 50}, start=False)
    shard = cluster.start("shard 0", prefix=["unshare", "--mount", "sh", "-c", mount, str(folder)])
    for name in ["shard 1", *cluster.workers]:
        cluster.start(name)
    wait_for(lambda: "no checkpoint was written" in shard.log)
    assert "No space left on device" in shard.log
    done = cluster.ask("stop")
    assert (done.returncode, "the job goes on" in done.stderr) == (1, True)
    cluster.await_training(2, steps=20)
    assert scrape(shard.metrics_url())["weir_checkpoint_failures_total"] >= 2


def test_a_checkpoint_of_format_1_exports_and_resumes(project):
    shutil.copytree(ROOT / "tests" / "fixtures" / "checkpoint-v1", project.folder / "old")
    job = "old/job.yaml"
    project.json("export", job, "-o", "model")
    assert (project.folder / "model").read_bytes() == (
        project.folder / "old" / "out" / "model.safetensors"
    ).read_bytes()
    done = project.weir("run", job, settings={"training.epochs": 4})
    assert done.returncode == 0
    assert "resuming from old/out/checkpoints/00000001.ckpt, after 24 samples" in done.stderr
    assert "empty residual" not in done.stderr


def test_a_job_that_crashed_before_its_first_checkpoint_starts_again_and_says_so(project):
    run = project.start("run", settings=FOREVER)
    project.await_status(lambda status: status["steps"] > 0)
    for pid in [run.popen.pid, *run.children()]:
        os.kill(pid, signal.SIGKILL)
    wait_for(lambda: project.weir("status", "job.yaml").returncode == 1)
    done = project.weir("run", "job.yaml")
    assert done.returncode == 0, done.stderr
    assert "starts again from its first step" in done.stderr
    assert "resume" not in project.history()


def test_a_run_signalled_before_it_starts_does_not_report_the_previous_jobs_success(project):
    project.json("run", "job.yaml")
    run = project.start("run", "--restart", settings={**FOREVER, "cluster.workers": 8})
    wait_for(run.children)
    os.kill(run.popen.pid, signal.SIGHUP)
    assert run.wait() == 75
    assert "blobs finished" not in run.log
