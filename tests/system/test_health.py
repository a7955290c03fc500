"""A job that diverges, limits of the machine, and files that vanish under a running job."""

import os
import shutil

import pytest

from tests.harness.processes import peak_bytes, wait_for
from tests.harness.tcp_relay import Relay

RELU = {"model.layers.2.dense.activation": "relu"}


@pytest.mark.parametrize("rate", [10, 30])
def test_a_job_that_blows_up_fails_and_resume_from_goes_back_to_before(project, rate):
    settings = {**RELU, "checkpoint": {"every": 3, "keep": 1}}
    good = project.json("run", "job.yaml", settings={**settings, "training.epochs": 4})
    assert (good["warnings"], good["refused_pushes"]) == ([], 0)
    assert len(os.listdir(project.out / "checkpoints")) == 1
    kept = shutil.copy(max((project.out / "checkpoints").iterdir()), project.folder / "good.ckpt")

    bad = {**settings, "training.epochs": 40, "training.optimizer.lr": rate}
    done = project.weir("run", "job.yaml", settings=bad)
    assert (done.returncode, "training diverged" in done.stderr) == (1, True), done.stderr
    summary = project.summary()
    assert (summary["state"], summary["stop_cause"]) == ("failed", "diverged")
    assert summary["warnings"]
    assert summary["warnings"][0] in (project.out / "report.html").read_text()
    spared = min((project.out / "checkpoints").glob("*.ckpt"))
    assert spared.read_bytes() == kept.read_bytes()

    done = project.weir("export", "job.yaml", "-o", "last", settings=bad)
    assert (done.returncode, "may be ruined" in done.stderr) == (0, True)
    done = project.weir("export", "job.yaml", "-o", "good", f"--checkpoint={spared}")
    assert (done.returncode, done.stderr) == (0, "")
    assert (project.folder / "good").read_bytes() == (
        project.out / "model.safetensors"
    ).read_bytes()

    again = {**settings, "training.epochs": 6}
    summary = project.json("run", "job.yaml", f"--resume-from={spared}", settings=again)
    assert (summary["state"], summary["samples"], summary["warnings"]) == ("finished", 6006, [])
    assert summary["test_accuracy"] >= good["test_accuracy"] - 0.02


def test_resume_from_takes_daemons_that_are_still_alive_back_too(project):
    cluster = project.cluster({"checkpoint": {"every": 50, "keep": 1000}})
    later = cluster.await_status(lambda status: status["steps"] > 400)["steps"]
    cluster.daemons["shard 0"].__exit__()
    cluster.start("shard 0", "--resume-from=out/checkpoints/00000001.ckpt")
    wait_for(lambda: cluster.events("resume"))
    assert cluster.events("resume")[0]["steps"] < later / 2
    cluster.await_training(2, steps=20)


def test_resume_from_names_what_is_wrong_with_its_file(project):
    project.json("run", "job.yaml")
    project.json("run", "job.yaml", settings={"output": "other"})
    for path, cause in {
        "nowhere.ckpt": "there is no file",
        "job.yaml": "does not begin like a checkpoint",
        "out/workers/0/00000001.ckpt": "is a worker's state",
        "other/checkpoints/00000001.ckpt": "is not of the run in out",
    }.items():
        assert cause in project.refusal("run", "job.yaml", f"--resume-from={path}")
    assert "excludes" in project.refusal("run", "job.yaml", "--restart", "--resume-from=x")


def test_export_of_a_running_job_is_one_checkpoint(project):
    cluster = project.cluster({"checkpoint.keep": 10})
    done = cluster.ask("export", "-o", "live")
    assert (done.returncode, done.stderr) == (0, "")
    (project.folder / "copy/checkpoints").mkdir(parents=True)
    shutil.copy(project.out / "checkpoints/00000001.ckpt", project.folder / "copy/checkpoints")
    project.json("export", "job.yaml", "-o", "saved", settings={"output": "copy"})
    assert (project.folder / "live").read_bytes() == (project.folder / "saved").read_bytes()


def test_a_limit_on_file_sizes_is_a_failed_write_that_the_closing_text_names(project):
    room_for_the_model_alone = ["prlimit", "--fsize=1500000"]
    run = project.start("run", settings={"checkpoint.every": 10}, prefix=room_for_the_model_alone)
    assert run.wait() == 0, run.log
    closing = run.log.partition("blobs finished")[2]
    assert "could not be written, and none has been" in closing
    assert "File too large" in closing


def test_an_output_folder_that_is_removed_comes_back(project):
    cluster = project.cluster({})
    os.rename(project.out, project.folder / "trash")
    wait_for(lambda: (project.out / "endpoints.json").exists() and cluster.events("progress"))
    assert "another job is running" in project.refusal("run", "job.yaml")
    assert cluster.ask("stop").returncode == 0
    assert cluster.finish()["state"] == "stopped"


def test_too_many_threads_are_named(project):
    settings = {"training.threads": 1000, "cluster": {"workers": 1}}
    run = project.start("run", settings=settings, prefix=["prlimit", "--as=4000000000"])
    assert run.wait() == 1
    assert "of the 1000 threads that were asked for" in run.log


def test_a_batch_beyond_the_data_takes_no_more_memory(project):
    cluster = project.cluster({"training.batch_size": 10**6, "training.epochs": 2}, start=False)
    cluster.start_all()
    peaks = []

    def has_ended():
        peaks.append(peak_bytes(cluster.daemons["worker 0"].popen.pid))
        return peaks[-1] == 0

    wait_for(has_ended)
    assert cluster.finish()["samples"] == 2002
    assert 0 < max(peaks) < 300e6


def test_a_joiner_on_a_slow_link_is_told_its_rate_and_nobody_else_is_blamed(project):
    cluster = project.cluster({"compression.type": "bf16"})
    first, second = cluster.addresses
    with Relay(first, bits_per_second=8e6) as a, Relay(second, bits_per_second=8e6) as b:
        slow = cluster.start("worker slow", f"--set=cluster.servers=['{a.address}', '{b.address}']")
        wait_for(lambda: "does not let this worker join" in slow.log)
        assert "to keep up with this shard it needs" in slow.log
        cluster.await_training(2, steps=20)
        assert a.accepted <= 3
    assert all("worker slow" in event["detail"] for event in cluster.events("leave"))
    assert not cluster.events("idle")
    cluster.start("worker quick")
    cluster.await_training(3)
