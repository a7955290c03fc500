"""Real relays, and the window that follows a real round trip."""

import json
import signal

import pytest

from tests.harness.cluster import scrape
from tests.harness.processes import free_addresses, wait_for
from tests.harness.tcp_relay import Relay as DelayedLink


def start_region(project, settings):
    """Starts two shards, and two workers behind the relay `east`."""
    cluster = project.cluster(settings, start=False)
    for name in [*cluster.shards, "relay east"]:
        cluster.start(name)
    for name in cluster.workers:
        cluster.start(name, "--relay", cluster.relay("east"))
    return cluster


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
def test_a_job_learns_through_a_relay_which_then_exits(project, mode):
    summary = start_region(project, {"consistency.mode": mode, "training.epochs": 4}).finish()
    assert (summary["state"], summary["samples"]) == ("finished", 4004)
    assert summary["test_accuracy"] > 0.9
    assert [worker["relay"] for worker in summary["workers"]] == ["east", "east"]


def test_status_and_metrics_show_the_relay_and_its_link(project):
    cluster = start_region(project, {})
    cluster.await_training(2, steps=200)
    table = project.weir("status", "job.yaml").stdout.splitlines()
    assert [row.split()[-1] for row in table[-3:]] == ["RELAY", "east", "east"]
    own = json.loads(cluster.ask("status", "--server", cluster.relay("east")).stdout)
    assert sorted(worker["name"] for worker in own["workers"]) == ["0", "1"]
    assert "it is a relay" in cluster.ask("stop", "--server", cluster.relay("east")).stderr

    urls = [cluster.daemons[name].metrics_url() for name in ("relay east", "worker 0", "shard 1")]
    before = [scrape(url) for url in urls]
    assert (before[0]["weir_relay_workers"], before[2]["weir_workers"]) == (2, 2)
    cluster.await_training(2, steps=300)
    rises = [
        {name: value - old.get(name, 0) for name, value in scrape(url).items()}
        for url, old in zip(urls, before, strict=True)
    ]
    for name in ("weir_pushed_bytes_total", "weir_pulled_bytes_total"):
        relay, worker = (rise[name] / rise["weir_steps_total"] for rise in rises[:2])
        assert relay == pytest.approx(worker, rel=0.1)


def test_a_region_returns_after_its_relay_or_a_shard_is_killed(project):
    cluster = start_region(project, {"consistency.staleness": "auto"})
    cluster.start("worker near")
    for name in ("relay east", "shard 1", "shard 0"):
        cluster.await_training(3, steps=20)
        cluster.kill_and_restart(name)
    cluster.await_training(3, steps=20)
    cluster.signal("relay east", signal.SIGTERM)
    assert cluster.daemons["relay east"].wait() == 75
    cluster.await_training(1, steps=20)
    cluster.start("relay east")
    cluster.await_training(3, steps=20)
    assert cluster.ask("stop").returncode == 0
    assert cluster.finish()["test_accuracy"] > 0.9
    assert not cluster.events("resume")
    assert not any("checksum" in daemon.log for daemon in cluster.daemons.values())


def test_a_relay_uses_the_jobs_credentials_on_both_sides(project):
    project.json("certs", "job.yaml", "-o", "tls")
    cluster = start_region(project, {"security.dir": "tls"})
    cluster.await_training(2)
    plain = project.start(
        "worker", "--relay", cluster.relay("east"), settings={"cluster.servers": cluster.addresses}
    )
    assert plain.wait() == 2
    assert "TLS" in plain.log


def test_a_relay_or_a_worker_with_another_job_is_refused_by_the_key(project):
    cluster = start_region(project, {})
    cluster.await_training(2)
    odd = cluster.start("worker odd", "--relay", cluster.relay("east"), "--set=seed=5")
    assert odd.wait() == 2
    assert "seed is 5, but the relay has 0" in odd.log
    relay = cluster.start("relay odd", "--set=seed=5")
    cluster.start("worker odd", "--relay", cluster.relay("odd"), "--set=seed=5")
    assert relay.wait() == 2
    assert "refused relay odd: its job differs: seed is 5" in relay.log
    cluster.await_training(2)


def test_a_shards_address_is_refused_as_a_relay(project):
    cluster = project.cluster({})
    worker = cluster.start("worker odd", "--relay", cluster.addresses[0])
    assert worker.wait() == 2
    assert "--relay has the address of shard 0" in worker.log


def test_a_relay_names_the_shard_that_it_cannot_reach(project):
    cluster = project.cluster({})
    wrong = [cluster.addresses[0], *free_addresses(1)]
    relay = cluster.start("relay east", f"--set=cluster.servers={wrong}")
    cluster.start("worker far", "--relay", cluster.relay("east"))
    wait_for(lambda: f"waiting for shard 1 at {wrong[1]}" in relay.log)


def test_a_relay_without_workers_gives_up(project):
    settings = {"cluster.servers": free_addresses(2), "cluster.start_timeout": "1s"}
    relay = project.start("relay", "--listen", free_addresses(1)[0], settings=settings)
    assert relay.wait() == 1
    assert "for a worker (cluster.start_timeout)" in relay.log


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["worker", "--relay=east"], "--relay: "),
        (["worker", "--relay=192.0.2.1:7070"], "192.0.2.1:7070 is not on loopback"),
        (["relay"], "--listen is required"),
        (["relay", "--listen=0.0.0.0:7171"], "0.0.0.0:7171 is not on loopback"),
        (["check", "--set=consistency={mode: ssp, staleness: atuo}"], "auto or a whole number"),
        (["check", "--set=consistency.staleness=Auto"], "auto or a whole number"),
        (["deploy", "--target=slurm", "-o", "d", "--relay=a:1"], "does not apply"),
        (["deploy", "--target=systemd", "-o", "d", "--relay=0.0.0.0:1"], "own address"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_called(project, words, message):
    settings = {"cluster.servers": ["127.0.0.1:7070"]}
    assert message in project.refusal(words[0], "job.yaml", *words[1:], settings=settings)


def test_deploy_writes_a_relay_and_its_workers_for_each_region(project):
    words = ["--target=systemd", "-o", "d", "--relay=east.example:7171"]
    project.json("deploy", "job.yaml", *words, settings={"cluster.servers": ["a.example:7070"]})
    folder = project.folder / "d"
    (relay,) = folder.glob("relay-0/*.service")
    (worker,) = folder.glob("worker-of-relay-0/*.service")
    assert "--listen=0.0.0.0:7171" in relay.read_text()
    assert "--relay=east.example:7171" in worker.read_text()
    assert (folder / "relay-0/tls/server.key").exists()
    assert not (folder / "worker-of-relay-0/tls/server.key").exists()
    assert "east.example:9750" in (folder / "monitoring/prometheus.yml").read_text()


def test_a_long_round_trip_raises_the_window(project):
    cluster = project.cluster({"consistency.staleness": "auto", "compression.ratio": 1000}, False)
    for name in cluster.shards:
        cluster.start(name)
    with DelayedLink(cluster.addresses[0], delay=0.1) as link:
        for name in cluster.workers:
            cluster.start(name, f"--set=cluster.servers={[link.address, cluster.addresses[1]]}")
        url = cluster.daemons["shard 0"].metrics_url()
        wait_for(lambda: scrape(url).get("weir_window_steps", 0) >= 8)
        assert cluster.await_status(lambda status: status["max_staleness"] >= 7)["mode"] == "ssp"
