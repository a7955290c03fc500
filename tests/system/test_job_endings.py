"""How a job ends and what it records. Jobs with servers and MPI jobs have to behave alike."""

import json
import os
import signal

import numpy as np
import pytest

from tests.harness import mpi
from tests.harness.paths import BIN
from tests.harness.processes import wait_for

ENDLESS = {"training.epochs": 10**6}
MAX_SKIP_EVENTS = 20
needs_mpi = pytest.mark.skipif(not (BIN.parent / "lib/libweir_mpi.so").exists(), reason="no MPI")


@pytest.fixture(
    params=[
        "server",
        pytest.param("allreduce", marks=needs_mpi),
        pytest.param("allgather", marks=needs_mpi),
    ]
)
def exchange(request):
    """The setting that selects each exchange in turn."""
    return {"cluster.exchange": request.param}


def recorded_ending(project):
    """Returns the state and `stop_cause`, on which the summary and the history have to agree."""
    last = json.loads((project.out / "history.jsonl").read_text().splitlines()[-1])
    assert last["event"] == "end"
    summary = project.summary()
    for key in ("state", "stop_reason", "stop_cause"):
        assert last[key] == summary[key]
    return summary["state"], summary["stop_cause"]


def test_a_job_that_uses_all_its_samples_has_the_cause_completed(project, exchange):
    assert project.json("run", "job.yaml", settings=exchange)["stop_cause"] == "completed"
    assert recorded_ending(project) == ("finished", "completed")


def test_a_job_that_stops_improving_has_the_cause_early_stopping(project, exchange):
    settings = {"data.validation_split": 0.2, "training.early_stopping": {"min_delta": 0.01}}
    project.json("run", "job.yaml", settings=exchange | ENDLESS | settings)
    assert recorded_ending(project) == ("finished", "early_stopping")


def test_a_job_whose_loss_is_not_finite_has_the_cause_diverged(project, exchange):
    done = project.weir("run", "job.yaml", settings=exchange | {"training.optimizer.lr": 1e25})
    assert done.returncode == 1
    assert recorded_ending(project) == ("failed", "diverged")


def test_sigterm_to_shard_0_gives_the_cause_told_to_leave(project):
    cluster = project.cluster({})
    cluster.signal("shard 0", signal.SIGTERM)
    assert cluster.daemons["shard 0"].wait() == 75
    assert recorded_ending(project) == ("stopped", "told_to_leave")


@needs_mpi
def test_sigterm_to_a_rank_gives_the_cause_told_to_leave(project):
    settings = ENDLESS | {"cluster.exchange": "allgather"}
    launcher = project.start("worker", settings=settings, prefix=mpi.on_loopback(2))
    project.await_status(lambda status: status["steps"] > 5)
    os.kill(launcher.children()[1], signal.SIGTERM)
    assert launcher.wait() == 75
    assert recorded_ending(project) == ("stopped", "told_to_leave")


def test_sigterm_to_weir_run_stops_the_job_with_the_cause_stopped(project, exchange):
    run = project.start("run", settings=exchange | ENDLESS)
    project.await_status(lambda status: status["steps"] > 5)
    run.popen.send_signal(signal.SIGTERM)
    assert run.wait() == 75
    assert recorded_ending(project) == ("stopped", "stopped")


def test_a_job_has_no_cause_while_it_runs_and_the_cause_stopped_after_weir_stop(project, exchange):
    run = project.start("run", settings=exchange | ENDLESS)
    assert "stop_cause" not in project.await_status(lambda status: status["steps"] > 5)
    project.json("stop", "job.yaml")
    assert run.wait() == 0
    assert recorded_ending(project) == ("stopped", "stopped")


def test_a_job_that_waits_too_long_for_a_worker_has_the_cause_timed_out(project):
    cluster = project.cluster({"cluster.start_timeout": "5s"})
    for name in cluster.workers:
        cluster.signal(name, signal.SIGKILL)
    assert cluster.daemons["shard 0"].wait() == 1
    assert recorded_ending(project) == ("failed", "timed_out")


def test_every_skipped_step_is_counted_but_only_the_first_twenty_are_events(project, exchange):
    # One row overflows in the first layer, so each epoch has one step with a loss of NaN.
    inputs = (np.load(project.folder / "train-x.npy") - 50) / 10
    inputs[7] = 3e38
    np.save(project.folder / "train-x.npy", inputs)
    epochs = MAX_SKIP_EVENTS + 5
    settings = {"data.normalize": "none", "data.test": None, "training.epochs": epochs}
    done = project.weir("run", "job.yaml", settings=exchange | settings)
    assert done.returncode == 0, done.stderr
    # An all-reduce spreads the NaN to both workers, and each of them counts a skipped step.
    workers_that_skip = 2 if exchange["cluster.exchange"] == "allreduce" else 1
    assert project.summary()["skipped_steps"] == workers_that_skip * epochs
    assert project.history().count("skip") == MAX_SKIP_EVENTS
    assert done.stderr.count("skipped a step whose loss or gradient") == MAX_SKIP_EVENTS


def start_with_blocked_model(project, settings):
    """Starts a job whose model cannot be written, and waits until its first attempt has failed."""
    (project.out / "model.safetensors").mkdir(parents=True)
    run = project.start("run", "--restart", settings=settings)
    wait_for(lambda: "it is not a regular file; trying again" in run.log)
    return run


def test_writing_the_final_model_is_retried_until_it_succeeds(project, exchange):
    project.json("run", "job.yaml", settings=exchange | {"output": "undisturbed"})
    run = start_with_blocked_model(project, exchange)
    (model := project.out / "model.safetensors").rmdir()
    assert run.wait() == 0, run.log
    assert recorded_ending(project) == ("finished", "completed")
    assert model.read_bytes() == (project.folder / "undisturbed" / model.name).read_bytes()


def test_retries_of_the_final_model_end_at_the_deadline_and_leave_a_checkpoint(project, exchange):
    deadline = {"cluster.step_timeout": "3s", "cluster.start_timeout": "6s"}
    run = start_with_blocked_model(project, exchange | deadline)
    assert run.wait() == 1, run.log
    assert run.log.count("trying again") >= 2
    summary = project.summary()
    assert (summary["state"], summary["checkpoint_samples"]) == ("failed", 2002)
    assert project.json("export", "job.yaml", "-o", "model")["source"].endswith(".ckpt")


@needs_mpi
def test_a_stop_ends_the_retries_of_a_job_without_servers(project):
    settings = {"cluster.exchange": "allgather", "cluster.start_timeout": "never"}
    run = start_with_blocked_model(project, settings)
    assert project.weir("stop", "job.yaml", settings=settings).returncode == 1
    assert run.wait() == 1
    assert "`weir export` can write the model from the checkpoint" in run.log


def test_a_launcher_needs_one_descriptor_for_each_daemon(project):
    limited = ["prlimit", "--nofile=56"]
    run = project.start(
        "run", settings={"cluster.workers": 22, "cluster.servers": 1}, prefix=limited
    )
    assert run.wait(300) == 0, run.log
