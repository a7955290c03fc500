"""Real daemons that are killed, frozen and told to leave."""

import os
import shutil
import signal

import pytest

from tests.harness.cluster import Cluster, scrape
from tests.harness.paths import ROOT
from tests.harness.processes import wait_for

MODES = ["sync", "ssp", "async"]


def test_the_fashion_job_learns_though_every_daemon_is_killed_and_one_frozen(tmp_path):
    settings = {"cluster.worker_timeout": "2s"}
    with Cluster(ROOT / "examples" / "fashion.yaml", tmp_path, 2, 4, settings) as cluster:
        cluster.start_all()
        cluster.await_training(4)
        cluster.signal("worker 0", signal.SIGSTOP)
        cluster.await_training(3)
        cluster.signal("worker 0", signal.SIGCONT)
        for name in cluster.shards + cluster.workers:
            cluster.await_training(4)
            cluster.kill_and_restart(name)
        summary = cluster.finish()
    assert (summary["state"], summary["samples"]) == ("finished", 360_000)
    assert summary["test_accuracy"] >= 0.88
    assert len(cluster.events("recovery")) == 2
    assert not cluster.events("resume")


@pytest.mark.parametrize("mode", MODES)
def test_a_job_goes_on_and_learns_while_workers_join_and_leave(project, mode):
    cluster = project.cluster({"consistency.mode": mode})
    cluster.start("worker late")
    cluster.await_training(3)
    cluster.signal("worker 0", signal.SIGTERM)
    assert cluster.daemons.pop("worker 0").wait() == 75
    status = cluster.await_training(2)
    assert sorted(worker["name"] for worker in status["workers"]) == ["1", "late"]
    assert cluster.ask("stop").returncode == 0
    assert cluster.finish()["test_accuracy"] > 0.9
    assert "checksum" not in cluster.daemons["worker late"].log


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("shard", ["shard 0", "shard 1"])
def test_a_killed_shard_recovers_without_its_disk(project, mode, shard):
    cluster = project.cluster({"consistency.mode": mode})
    before = cluster.await_training(2, steps=100)
    cluster.signal(shard, signal.SIGKILL)
    cluster.daemons[shard].wait()
    if shard == "shard 0":
        shutil.rmtree(project.out)
    cluster.start(shard)
    after = cluster.await_status(lambda status: status["state"] == "running")
    assert after["steps"] > before["steps"] - 20
    cluster.await_training(2)
    assert "has recovered its weights" in cluster.daemons[shard].log
    assert cluster.ask("stop").returncode == 0
    assert cluster.finish()["train_seconds"] > before["train_seconds"]


@pytest.mark.parametrize("victim", ["shard 0", "shard 1", "worker 0"])
def test_a_frozen_daemon_is_reported_lost_and_rejoins_when_it_continues(project, victim):
    cluster = project.cluster({"cluster.worker_timeout": "1s"})
    cluster.signal(victim, signal.SIGSTOP)
    observer = cluster.daemons["shard 0" if victim == "worker 0" else "worker 1"]
    wait_for(lambda: f"lost {victim}" in observer.log and "silent for 1s" in observer.log)
    cluster.signal(victim, signal.SIGCONT)
    cluster.await_training(2, steps=20)
    assert cluster.ask("stop").returncode == 0
    cluster.finish()


@pytest.mark.parametrize("shard", ["shard 0", "shard 1"])
def test_a_shard_that_is_told_to_leave_checkpoints_and_the_job_waits_for_it(project, shard):
    cluster = project.cluster({})
    cluster.signal(shard, signal.SIGTERM)
    assert cluster.daemons[shard].wait() == 75
    assert cluster.events("checkpoint")
    cluster.start(shard)
    cluster.await_training(2, steps=20)
    assert not cluster.events("resume")


@pytest.mark.parametrize("shard", [0, 1])
def test_everyone_gives_up_on_a_shard_that_never_returns_and_names_it(project, shard):
    cluster = project.cluster({"cluster.start_timeout": "3s"})
    cluster.signal(f"shard {shard}", signal.SIGKILL)
    del cluster.daemons[f"shard {shard}"]
    address = cluster.settings["cluster.servers"][shard]
    for daemon in cluster.daemons.values():
        assert daemon.wait() == 1
        assert f"gave up after waiting 3s for shard {shard} at {address}" in daemon.log


def test_a_job_without_workers_checkpoints_and_resumes_from_there_if_a_shard_dies(project):
    cluster = project.cluster({})
    cluster.await_training(2, steps=50)
    for name in cluster.workers:
        cluster.signal(name, signal.SIGKILL)
    saved = cluster.await_status(lambda status: "checkpoint_samples" in status)
    assert saved["waiting_for"] == "1 of at least 1 workers"
    assert scrape(cluster.daemons["shard 0"].metrics_url())["weir_workers"] == 0
    cluster.kill_and_restart("shard 1")
    cluster.start("worker 0")
    cluster.await_training(1)
    assert [line["samples"] for line in cluster.events("resume")] == [saved["checkpoint_samples"]]


@pytest.mark.parametrize(("child", "name"), [(0, "shard 0"), (1, "shard 1"), (3, "worker 1")])
def test_run_restarts_a_killed_daemon(project, child, name):
    run = project.start("run", "--restart", settings={"training.epochs": 10**6})
    project.await_status(lambda status: status["steps"] > 50)
    os.kill(run.children()[child], signal.SIGKILL)
    wait_for(lambda: f"{name} was ended by signal 9" in run.log)
    steps = project.await_status(lambda status: status["steps"] > 50)["steps"]
    project.await_status(lambda status: status["steps"] > steps and len(status["workers"]) == 2)
    project.json("stop", "job.yaml")
    assert run.wait() == 0
    assert project.history().count("start") == 1


def test_run_restarts_a_shard_only_ten_times(project):
    run = project.start("run", settings={"training.epochs": 10**6, "cluster.servers": 1})
    project.await_status(lambda status: status["steps"] > 0)
    shard, *workers = run.children()
    for count in range(1, 11):
        os.kill(shard, signal.SIGKILL)
        wait_for(lambda count=count: f"({count} of at most 10 times)" in run.log)
        (shard,) = wait_for(lambda: set(run.children()) - set(workers))
    os.kill(shard, signal.SIGKILL)
    assert run.wait() == 1
    assert run.log.splitlines()[-1].startswith("weir: shard 0 was ended by signal 9")


@pytest.mark.parametrize("shard", ["shard 0", "shard 1"])
def test_a_shard_restarted_with_the_wrong_job_is_refused_and_no_progress_is_lost(project, shard):
    cluster = project.cluster({})
    cluster.signal(shard, signal.SIGKILL)
    cluster.daemons[shard].wait()
    assert cluster.start(shard, "--set=seed=1").wait() == 2
    assert "seed is" in cluster.daemons[shard].log.splitlines()[-1]
    cluster.start(shard)
    cluster.await_training(2)
    assert len(cluster.events("recovery")) == 1
    assert not cluster.events("resume")


def test_a_new_worker_with_other_data_is_refused_even_if_it_connects_first(project):
    cluster = project.cluster({"cluster.worker_timeout": "1m"})
    for name in cluster.workers:
        cluster.signal(name, signal.SIGSTOP)
    cluster.kill_and_restart("shard 0")
    newcomer = cluster.start("worker new", "--set=data.test=null")
    cluster.await_status(lambda status: len(status["workers"]) == 1)
    for name in cluster.workers:
        cluster.signal(name, signal.SIGCONT)
    assert newcomer.wait() == 2
    cluster.await_training(2)


def test_a_stop_waits_for_a_recovery_and_keeps_the_run(project):
    cluster = project.cluster({})
    steps = cluster.await_training(2, steps=50)["steps"]
    cluster.signal("shard 1", signal.SIGKILL)
    cluster.kill_and_restart("shard 0")
    cluster.await_status(lambda status: len(status["workers"]) == 2)
    stop = project.start("stop", settings=cluster.settings)
    wait_for(lambda: "waiting for shard 1" in stop.log)
    cluster.start("shard 1")
    assert stop.wait() == 0
    assert cluster.finish()["steps"] > steps - 10


def test_run_survives_an_edited_job_a_frozen_shard_and_ctrl_c_after_a_crash(project):
    settings = {"training.epochs": 10**6, "cluster.start_timeout": "6s"}
    run = project.start("run", settings=settings)
    project.await_status(lambda status: status["steps"] > 20)
    text = (project.folder / "job.yaml").read_text()
    (project.folder / "job.yaml").write_text(text.replace("2e-2", "3e-2"))
    zero, one, *_ = run.children()
    os.kill(one, signal.SIGSTOP)
    wait_for(lambda: "shard 1 has recovered" in run.log)
    os.kill(zero, signal.SIGKILL)
    os.kill(run.popen.pid, signal.SIGINT)
    assert run.wait() == 75
    assert project.summary()["checkpoint_samples"] > 1000


def test_a_stop_of_another_job_at_the_same_address_is_refused(project):
    cluster = project.cluster({})
    done = cluster.ask("stop", "--set=model.layers.0.dense.units=9", "--set=output=other")
    assert (done.returncode, "trains another model" in done.stderr) == (2, True)
    cluster.await_training(2)


# Unless the signal handler has a stack of its own, about one such signal in thirty corrupts the
# heap. The test therefore sends 45.
@pytest.mark.parametrize("threads", [1, 2])
def test_a_worker_leaves_cleanly_on_a_signal_during_a_matrix_product(project, threads):
    cluster = project.cluster({"training.threads": threads})
    for _ in range(15):
        late = [cluster.start(f"worker late{i}") for i in range(3)]
        cluster.await_training(5)
        for worker in late:
            worker.popen.send_signal(signal.SIGTERM)
        assert [worker.wait() for worker in late] == [75] * 3
