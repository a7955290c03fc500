"""MPI jobs, which exchange by all-reduce or all-gather and have no servers."""

import os
import re
import shutil
import signal
import subprocess

import numpy as np
import pytest
from safetensors.numpy import load_file

from tests.harness import mpi
from tests.harness.cluster import scrape
from tests.harness.host_runs import run_ranks
from tests.harness.namespaces import hosts
from tests.harness.paths import BIN, ROOT, WEIR
from tests.harness.processes import alive, children, report, wait_for

REDUCE = {"cluster.exchange": "allreduce"}
GATHER = {"cluster.exchange": "allgather"}
DENSE = {"compression.type": "none"}
ENDLESS = {"training.epochs": 10**6}
each_exchange = pytest.mark.parametrize(
    "exchange", [REDUCE, GATHER], ids=["allreduce", "allgather"]
)
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
pytestmark = pytest.mark.skipif(not (BIN.parent / "lib/libweir_mpi.so").exists(), reason="no MPI")


def train(project, settings, *words):
    summary = project.json("run", "job.yaml", *words, settings=settings)
    tensors = load_file(project.out / "model.safetensors")
    return summary, np.concatenate([tensors[name].ravel() for name in sorted(tensors)])


def start_ranks(project, ranks, settings, *words):
    launcher = project.start("worker", *words, settings=settings, prefix=mpi.on_loopback(ranks))
    project.await_status(lambda status: status["steps"] > 5)
    return launcher


# 1,001 samples leave a short last step, in which some ranks have few samples or none.
@pytest.mark.parametrize(
    ("settings", "algorithm"),
    [
        ({}, "halving"),
        ({"cluster.workers": 3, "training.clip_norm": 0.1}, "library"),
        ({"cluster.workers": 7, "training.optimizer": {"type": "adamw", "eps": 1e-4}}, "auto"),
        ({"cluster.workers": 1}, "auto"),
    ],
)
def test_allreduce_gives_the_weights_of_a_server_job_without_compression(
    project, settings, algorithm
):
    expected, weights = train(project, settings | DENSE)
    events = set(project.history())
    summary, own = train(project, settings | REDUCE | {"cluster.algorithm": algorithm}, "--restart")
    np.testing.assert_allclose(own, weights, atol=2e-6)
    assert summary["test_loss"] == pytest.approx(expected["test_loss"], rel=1e-4)
    for key in ("state", "steps", "samples", "parameters", "checkpoint_samples"):
        assert summary[key] == expected[key]
    assert (summary["exchange"], expected["exchange"]) == ("allreduce", "server")
    assert set(project.history()) | {"progress"} == events | {"progress"}
    assert (project.out / "report.html").exists()
    assert not (project.out / "endpoints.json").exists()


def test_bf16_halves_the_bytes(project):
    dense, weights = train(project, REDUCE)
    half, own = train(project, REDUCE | {"compression.type": "bf16"}, "--restart")
    assert 0 < np.abs(own - weights).max() < 1e-2
    assert (dense["push_ratio"], half["push_ratio"]) == pytest.approx((1, 2), rel=0.01)


def test_allgather_learns_the_fashion_job():
    summary = report("run", ROOT / "examples/fashion.yaml", GATHER)
    assert summary["test_accuracy"] >= 0.885
    assert summary["push_ratio"] > 1000 / 3  # each push goes to three peers


@each_exchange
def test_a_stopped_job_resumes_to_the_same_bits(project, exchange):
    settings = exchange | {"training.epochs": 40, "training.optimizer": {"type": "adam"}}
    _, weights = train(project, settings)
    shutil.rmtree(project.out)
    launcher = start_ranks(project, 2, settings)
    assert project.json("stop", "job.yaml")["state"] == "stopped"
    assert launcher.wait() == 0
    summary, resumed = train(project, settings)
    assert summary["samples"] == 40 * 1001
    assert project.history().count("resume") == 1
    assert resumed.tobytes() == weights.tobytes()


def test_a_checkpoint_resumes_under_another_exchange(project):
    _, weights = train(project, DENSE | {"training.epochs": 3})
    shutil.rmtree(project.out)
    for epochs, settings in enumerate([DENSE, REDUCE, DENSE], start=1):
        _, moved = train(project, settings | {"training.epochs": epochs})
    # The weights can only be equal if the checkpoints also carried the momentum.
    np.testing.assert_allclose(moved, weights, atol=2e-6)
    for epochs, settings in enumerate([GATHER, {}, GATHER, REDUCE, GATHER], start=4):
        summary, _ = train(project, settings | {"training.epochs": epochs})
        assert (summary["samples"], summary["test_accuracy"] > 0.9) == (epochs * 1001, True)
    assert project.history().count("resume") == 7


@each_exchange
def test_early_stopping_and_init_from_work_without_servers(project, exchange):
    settings = {"data.validation_split": 0.2, "training.epochs": 200} | exchange
    summary, best = train(project, settings | {"training.early_stopping": {"min_delta": 0.01}})
    assert summary["stop_reason"] == "early_stopping"
    assert summary["steps"] == summary["best_step"] + 5 * 13
    shutil.copy(project.out / "best.safetensors", project.folder / "first")
    still = {"model.init_from": "first", "training.steps": 1, "training.optimizer.lr": 1e-20}
    np.testing.assert_allclose(train(project, exchange | still, "--restart")[1], best, atol=1e-12)


@each_exchange
@pytest.mark.parametrize("victim", [0, 2])
def test_a_lost_rank_ends_the_job_and_it_can_resume(project, exchange, victim):
    settings = exchange | ENDLESS | {"cluster.workers": 3, "checkpoint.every": 20}
    run = project.start("run", settings=settings)
    saved = project.await_status(lambda status: status.get("checkpoint_samples"))
    ranks = children(run.children()[0])
    os.kill(ranks[victim], signal.SIGKILL)
    assert run.wait(20) == 1  # 20 s is much less than cluster.step_timeout
    assert "weir: a rank was lost" in run.log
    wait_for(lambda: not any(map(alive, ranks)))
    run = project.start("run", settings=settings)
    project.await_status(lambda status: status["samples"] > saved["checkpoint_samples"])
    run.popen.send_signal(signal.SIGINT)
    assert run.wait() == 75
    assert project.summary()["state"] == "stopped"
    assert "resume" in project.history()


@each_exchange
def test_a_frozen_rank_is_named_at_the_deadline(project, exchange):
    launcher = start_ranks(project, 2, exchange | ENDLESS | {"cluster.step_timeout": "2s"})
    os.kill(launcher.children()[1], signal.SIGSTOP)
    assert launcher.wait(20) == 1
    summary = project.summary()
    assert summary["state"] == "failed"
    assert re.fullmatch(
        r"rank 0 has waited for (rank 1|the others) for 2s \(cluster.step_timeout\)",
        summary["stop_reason"],
    )


def test_no_rank_outlives_the_run(project):
    run = project.start("run", settings=REDUCE | ENDLESS)
    project.await_status(lambda status: status["steps"] > 5)
    ranks = children(run.children()[0])
    assert len(ranks) == 2
    run.popen.kill()
    wait_for(lambda: not any(map(alive, ranks)), 20)


def test_a_signal_to_one_rank_stops_the_job_at_a_checkpoint(project):
    settings = GATHER | {"training.eval_every": 1}
    launcher = start_ranks(project, 3, settings | ENDLESS)
    os.kill(launcher.children()[2], signal.SIGTERM)
    assert launcher.wait() == 75
    summary = project.summary()
    assert (summary["state"], summary["checkpoint_samples"]) == ("stopped", summary["samples"])
    assert len(summary["workers"]) == 3
    assert "the 3 ranks take the place of cluster.workers, 2" in launcher.log
    steps = summary["steps"] + 3
    train(project, settings | {"training.steps": steps, "cluster.workers": 3})
    assert project.history().count("evaluation") == steps


def test_metrics_have_the_names_of_a_job_with_servers(project):
    def names(url):
        return wait_for(lambda: "weir_loss" in (found := set(scrape(url))) and found)

    cluster = project.cluster({"training.eval_every": 10**6})
    job, worker = (names(cluster.daemons[name].metrics_url()) for name in ("shard 0", "worker 0"))
    cluster.ask("stop")
    cluster.finish()
    launcher = start_ranks(project, 2, GATHER | ENDLESS, "--restart")
    assert names(launcher.metrics_url()) >= worker
    url = re.search(r"the job's metrics are at (\S+)/metrics", launcher.log)[1]
    assert job - names(url) == {"weir_shard_busy_seconds_total"}
    assert "checkpoint" in project.refusal("export", "job.yaml", "-o", "model", status=1)


@each_exchange
def test_divergence_is_reported_once(project, exchange):
    done = project.weir("run", "job.yaml", settings=exchange | {"training.optimizer.lr": 1e25})
    assert (done.returncode, done.stderr.count("training diverged")) == (1, 1)
    assert project.summary()["state"] == "failed"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("seed=1", "rank 1 does not fit the job: seed is 1, but rank 0 has 0"),
        ("cluster.exchange=allgather", "rank 1: its cluster.exchange"),
        ("data.train.inputs=absent.npy", "rank 1: "),
    ],
)
def test_a_rank_with_another_job_is_named_once(project, change, cause):
    words = [WEIR, "worker", "job.yaml", "--set=cluster.exchange=allreduce"]
    command = [*mpi.on_loopback(1), *words, ":", "-n", "1", *words, f"--set={change}"]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr.count("weir: ")) == (2, 1), done.stderr
    assert cause in done.stderr


@pytest.mark.parametrize(
    ("command", "settings", "cause"),
    [
        ("run", REDUCE | {"consistency.mode": "async"}, "is always sync"),
        ("run", GATHER | {"cluster.min_workers": 1}, "cannot go on without a worker"),
        ("run", GATHER | {"compression.ratio": "auto"}, "needs a fixed ratio"),
        ("run", GATHER | DENSE, "use allreduce"),
        ("run", GATHER | {"training.optimizer.placement": "shard"}, "has no shard"),
        ("run", REDUCE | {"model": None, "data": None, "training": None}, "only built-in models"),
        ("worker", REDUCE, "runs as `mpirun -n N weir worker JOB`"),
        ("server", REDUCE, "has no servers"),
    ],
)
def test_a_setting_that_needs_servers_is_refused(project, command, settings, cause):
    assert cause in project.refusal(command, "job.yaml", settings=settings)


def test_nccl_needs_gpus(project):
    settings = REDUCE | {"cluster.algorithm": "nccl"}
    done = project.weir("run", "job.yaml", "--device=cpu", settings=settings)
    assert done.returncode == 2
    assert done.stderr.endswith("nccl cannot be used: rank 0: it has no GPU\n")


def test_mpi_is_loaded_only_when_asked_for(project):
    assert "mpi" not in subprocess.check_output(["ldd", WEIR], text=True)
    (project.folder / "bin").mkdir()
    words = [shutil.copy(WEIR, project.folder / "bin"), "run", "job.yaml"]
    words += ["--set=cluster.exchange=allreduce"]
    done = subprocess.run(words, cwd=project.folder, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "built without MPI" in done.stderr) == (2, True)


@needs_root
def test_ranks_on_several_hosts_send_what_they_count(project):
    job = project.folder / "job.yaml"
    with hosts(3, single_segments=False) as made:
        with pytest.raises(RuntimeError, match="MPI has no TLS"):
            run_ranks(job, REDUCE | {"security": None}, made)
        result = run_ranks(job, REDUCE, made)
    counted = result.summary["bytes_pushed"] / 3 / result.summary["steps"]
    assert counted == pytest.approx(4 / 3 * 4 * result.summary["parameters"], rel=0.01)
    assert result.sent == pytest.approx(counted, rel=0.03)
