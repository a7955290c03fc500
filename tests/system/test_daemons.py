"""`weir server` and `weir worker`, each started by its own command."""

import os
import shutil
import signal
import socket
import subprocess
import time
import urllib.error
import urllib.request

import grpc
import numpy as np
import pytest

from tests.harness.cluster import scrape
from tests.harness.host_runs import run_on_hosts
from tests.harness.namespaces import hosts
from tests.harness.paths import ROOT
from tests.harness.processes import free_addresses, set_options


def get(url):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(url, timeout=10) as reply:
            return reply.status, reply.read().decode()
    except urllib.error.HTTPError as error:
        return error.code, ""


def test_both_daemons_serve_metrics_that_promtool_accepts(project):
    for name, daemon in project.cluster({}).daemons.items():
        url = daemon.metrics_url()
        assert url.startswith("http://127.0.0.1:")
        assert get(url + "/healthz")[0] == get(url + "/readyz")[0] == 200
        text = get(url + "/metrics")[1]
        checked = subprocess.run(
            ["promtool", "check", "metrics"], input=text, capture_output=True, text=True
        )
        assert checked.returncode == 0, checked.stderr
        values = scrape(url)
        for metric in (
            "steps_total samples_total loss pushed_bytes_total pulled_bytes_total threshold "
            "density_ratio residual_norm"
        ).split():
            assert values["weir_" + metric] > 0, (name, metric)
        assert values["weir_staleness_steps"] == 0
        if name.startswith("worker"):
            for phase in ("data", "compute", "encode", "wait"):
                assert values[f'weir_step_seconds_total{{phase="{phase}"}}'] > 0


def test_a_waiting_worker_is_healthy_but_not_ready_and_gives_up_in_time(project):
    (address,) = free_addresses(1)
    settings = {"cluster.servers": [address], "cluster.start_timeout": "2s"}
    worker = project.start("worker", settings=settings)
    url = worker.metrics_url()
    assert [get(url + path)[0] for path in ("/healthz", "/readyz", "/")] == [200, 503, 404]
    assert worker.wait() == 1
    assert f"gave up after waiting 2s for shard 0 at {address}" in worker.log


def test_a_server_answers_the_standard_health_check(project):
    (address,) = free_addresses(1)
    project.start("server", settings={"cluster.servers": [address]})
    project.await_status(lambda status: status["waiting_for"] == "2 of 2 workers")
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        serving = b"\x08\x01"
        assert channel.unary_unary("/grpc.health.v1.Health/Check")(b"", timeout=10) == serving


def test_status_and_export_work_on_a_running_job(project):
    project.cluster({})
    status = project.await_status(lambda status: status["epoch"] > 2)
    assert sorted(worker["name"] for worker in status["workers"]) == ["0", "1"]
    text = project.weir("status", "job.yaml").stdout
    assert "bottleneck: " in text
    assert socket.gethostname() in text

    project.json("export", "job.yaml", "-o", "now.safetensors")
    score = project.json("eval", "now.safetensors", "--inputs=test-x.npy", "--labels=test-y.npy")
    assert score["accuracy"] > 0.9
    assert "cannot write" in project.refusal("export", "job.yaml", "-o", "no/folder/model")


def test_status_without_a_job_says_so(project):
    assert "no job is running in out" in project.refusal("status", "job.yaml", status=1)
    (address,) = free_addresses(1)
    message = project.refusal("status", "job.yaml", "--server", address, status=1)
    assert f"no server answers at {address}" in message


def test_a_job_that_is_paused_as_a_whole_goes_on(project):
    cluster = project.cluster({"cluster.worker_timeout": "2s", "cluster.step_timeout": "2s"})
    daemons = cluster.daemons
    steps = project.json("status", "job.yaml")["steps"]
    for number in (signal.SIGSTOP, signal.SIGCONT):
        for daemon in daemons.values():
            os.kill(daemon.popen.pid, number)
        time.sleep(3 if number == signal.SIGSTOP else 1)
    project.await_status(lambda status: status["steps"] > steps + 100)
    assert not cluster.events("leave")


def test_a_worker_that_differs_is_refused_and_the_job_goes_on(project):
    settings = {"cluster.servers": free_addresses(1)}
    right = [project.start(command, settings=settings) for command in ("server", "worker")]
    project.await_status(lambda status: len(status["workers"]) == 1)

    other_job = project.start("worker", settings={**settings, "training.batch_size": 8})
    assert other_job.wait() == 2
    assert "training.batch_size is 8, but the server has 32" in other_job.log
    np.save(project.folder / "other.npy", np.load(project.folder / "train-y.npy")[::-1])
    other_data = project.start("worker", settings={**settings, "data.train.labels": "other.npy"})
    assert other_data.wait() == 2
    assert "its data differs" in other_data.log

    shutil.copy(project.folder / "train-y.npy", project.folder / "copy.npy")
    elsewhere = {**settings, "data.train.labels": "copy.npy", "training.threads": 3}
    right.append(project.start("worker", settings=elsewhere))
    assert [daemon.wait() for daemon in right] == [0, 0, 0]


def test_a_shard_with_another_job_is_refused_and_the_job_still_starts(project):
    settings = {"cluster.servers": free_addresses(2)}
    daemons = [project.start(name, settings=settings) for name in ("server", "worker", "worker")]
    project.await_status(lambda status: len(status["workers"]) == 2)
    wrong = project.start("server", "--shard=1", settings={**settings, "seed": 1})
    assert wrong.wait() == 2
    assert "refused shard 1: its job differs: seed is 1" in wrong.log
    daemons.append(project.start("server", "--shard=1", settings=settings))
    assert [daemon.wait() for daemon in daemons] == [0, 0, 0, 0]


def test_a_worker_names_the_shard_that_it_cannot_reach(project):
    cluster = project.cluster({})
    zero, (nowhere,) = cluster.settings["cluster.servers"][0], free_addresses(1)
    settings = {"cluster.servers": [zero, nowhere], "cluster.start_timeout": "2s"}
    misdirected = cluster.start("worker misdirected", *set_options(settings))
    assert misdirected.wait() == 1
    assert f"gave up after waiting 2s for shard 1 at {nowhere}" in misdirected.log
    cluster.await_training(2)


def test_two_workers_cannot_share_a_state_dir(project):
    project.cluster({})
    settings = {"cluster.servers": free_addresses(1)}
    refusal = project.refusal("worker", "job.yaml", "--state-dir=state-0", settings=settings)
    assert "--state-dir: another worker is running in state-0" in refusal
    refusal = project.refusal(
        "worker", "job.yaml", "--state-dir=out/checkpoints", settings=settings
    )
    assert "is where shard 0 keeps its checkpoints" in refusal


def test_a_worker_times_out_on_a_server_whose_disk_hangs(project):
    project.out.mkdir()
    os.mkfifo(project.out / "history.jsonl")  # opening it blocks, as on a mount that hangs
    settings = {"cluster.servers": free_addresses(1), "cluster.workers": 1}
    settings |= {"cluster.worker_timeout": "1s", "cluster.step_timeout": "1s"}
    settings |= {"cluster.start_timeout": "3s"}
    project.start("server", "--cold", settings=settings)
    worker = project.start("worker", settings=settings)
    assert worker.wait() == 1
    assert "gave up after waiting 3s for shard 0" in worker.log


def test_a_port_in_use_gives_a_one_line_error(project):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        settings = {"cluster.servers": [f"127.0.0.1:{port}"]}
        message = f"cannot listen on 127.0.0.1:{port}: the port is already in use"
        assert message in project.refusal("server", "job.yaml", settings=settings)
        settings = {"cluster.servers": free_addresses(1)}
        for command in ("server", "worker"):
            words = [command, "job.yaml", "--metrics-port", port]
            assert message in project.refusal(*words, settings=settings)


@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
class TestSeparateHosts:
    @pytest.mark.parametrize("order", [(0, 1, 2, 3), (3, 2, 1, 0), (1, 2, 0, 3)])
    def test_daemons_start_in_any_order_and_give_the_local_result(self, project, order):
        with hosts(4) as made:
            job = project.folder / "job.yaml"
            summary = run_on_hosts(job, made[:2], made[2:], order, project.folder)
            sent = sum(host.traffic()[0] for host in made[2:])
        assert summary["bytes_pushed"] < sent < 1.2 * summary["bytes_pushed"]
        project.json("run", "job.yaml", settings={"output": "local"})
        local = project.folder / "local" / "model.safetensors"
        assert local.read_bytes() == (project.out / "model.safetensors").read_bytes()

    def test_the_fashion_job_has_750_times_less_traffic_than_dense_on_the_interfaces(
        self, tmp_path
    ):
        with hosts(6) as made:
            job = ROOT / "examples" / "fashion.yaml"
            summary = run_on_hosts(job, made[:2], made[2:], range(6), tmp_path)
            counters = np.sum([host.traffic() for host in made[2:]], axis=0)
        assert min(4 * summary["parameters"] * 4 * summary["steps"] / counters) >= 750

    @pytest.mark.parametrize(
        "words",
        [
            ["server", '--set=cluster.servers=["10.77.0.1:7070"]'],
            ["worker", '--set=cluster.servers=["10.77.0.1:7070"]'],
            ["server", '--set=cluster.servers=["127.0.0.1:7070"]', "--listen=0.0.0.0:7070"],
        ],
    )
    def test_off_loopback_a_daemon_needs_security_mode_none(self, project, words):
        with hosts(1) as (host,):
            daemon = project.start(*words, prefix=host.prefix)
            assert daemon.wait() == 2
        assert daemon.log.count("\n") == 1
        assert "is not on loopback" in daemon.log
        assert "security: {mode: none}" in daemon.log


def test_one_command_runs_several_built_in_workers(project):
    cluster = project.cluster({"training.epochs": 1}, start=False)
    for shard in cluster.shards:
        cluster.start(shard)
    cluster.start("worker pair", "--processes=2")
    assert sorted(worker["name"] for worker in cluster.finish()["workers"]) == ["pair-0", "pair-1"]
