"""Host names, proxies, peers that never answer, and links that go down."""

import os
import signal
import socket
import subprocess
import time

import pytest

from tests.harness.namespaces import hosts
from tests.harness.processes import free_addresses, wait_for
from tests.harness.tcp_relay import Relay


def test_ipv6_loopback_serves_every_link_and_command(project):
    try:
        free = [socket.create_server(("::1", 0), family=socket.AF_INET6) for _ in range(2)]
    except OSError:
        pytest.skip("this machine has no IPv6")
    addresses = [f"[::1]:{each.getsockname()[1]}" for each in free]
    for each in free:
        each.close()
    cluster = project.cluster({"cluster.servers": addresses})
    cluster.kill_and_restart("shard 1")
    late = cluster.start("worker late", "--metrics-host=::1")
    cluster.await_training(3)
    assert late.metrics_url().startswith("http://[::1]:")
    assert cluster.ask("export", "-o", "model").returncode == cluster.ask("stop").returncode == 0
    cluster.finish()


def test_proxy_variables_are_ignored(project, monkeypatch):
    with Relay() as proxy:
        for name in ("http_proxy", "https_proxy", "grpc_proxy", "all_proxy"):
            for spelling in (name, name.upper()):
                monkeypatch.setenv(spelling, f"http://{proxy.address}")
        for name in ("no_proxy", "NO_PROXY", "no_grpc_proxy"):
            monkeypatch.delenv(name, raising=False)
        cluster = project.cluster({})
        assert cluster.ask("export", "-o", "model").returncode == 0
        assert cluster.ask("stop").returncode == 0
        cluster.finish()
        assert proxy.accepted == 0


def test_callers_time_out_on_a_peer_that_accepts_and_never_answers(project):
    with Relay() as silent:
        settings = {"cluster.servers": [silent.address, *free_addresses(1)]}
        settings |= {"cluster.worker_timeout": "1s", "cluster.start_timeout": "3s"}
        daemons = [project.start("worker", settings=settings)]
        daemons.append(project.start("server", "--shard=1", settings=settings))
        for command in ("status", "stop"):
            refusal = project.refusal(command, "job.yaml", settings=settings, status=1)
            assert silent.address in refusal
        for daemon in daemons:
            assert daemon.wait() == 1
            assert f"gave up after waiting 3s for shard 0 at {silent.address}" in daemon.log


def test_a_connection_that_sends_nothing_does_not_hold_the_job_up(project):
    cluster = project.cluster({})
    host, port = cluster.settings["cluster.servers"][0].split(":")
    with socket.create_connection((host, int(port))):
        cluster.await_training(2, steps=50)
        assert cluster.ask("stop").returncode == 0
        cluster.finish()


@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
class TestSeparateHosts:
    @pytest.fixture
    def network(self, project):
        """Five hosts that share one /etc/hosts and have no other way to resolve a name."""
        names, resolver = project.folder / "hosts", project.folder / "resolv.conf"
        names.write_text("")
        resolver.write_text("nameserver 127.0.0.1\n")
        mount = 'mount --bind "$0" /etc/hosts && mount --bind "$1" /etc/resolv.conf'
        settings = {"cluster.servers": ["zero.test:7070", "one.test:7070"], "security.mode": "none"}
        cluster = project.cluster({**settings, "cluster.worker_timeout": "1s"}, start=False)
        with hosts(5) as made:

            def start(name, host, *extra):
                inside = ["sh", "-c", mount + ' && shift && exec "$@"', str(names), str(resolver)]
                return cluster.start(name, *extra, prefix=[*made[host].prefix, *inside])

            def assign_names(zero, one):
                names.write_text(f"{made[zero].address} zero.test\n{made[one].address} one.test\n")

            def steps_beyond(steps):
                def beyond():
                    lines = cluster.events("progress")
                    return lines and lines[-1]["steps"] > steps and lines[-1]["steps"]

                wait_for((project.out / "history.jsonl").exists, 15)
                return wait_for(beyond, 30)

            yield cluster, made, start, assign_names, steps_beyond

    def test_names_may_resolve_late(self, network):
        cluster, _, start, assign_names, steps_beyond = network
        daemons = [start(name, host) for host, name in enumerate(cluster.shards + cluster.workers)]
        wait_for(lambda: "waiting for the name zero.test to resolve" in daemons[0].log)
        wait_for(lambda: "waiting for shard 0 at zero.test:7070" in daemons[2].log)
        assign_names(0, 1)
        steps_beyond(10)

    @pytest.mark.parametrize("shard", [0, 1])
    def test_a_shard_moves_to_another_address_and_the_old_one_is_fenced_off(self, network, shard):
        cluster, _, start, assign_names, steps_beyond = network
        assign_names(0, 1)
        daemons = [start(name, host) for host, name in enumerate(cluster.shards + cluster.workers)]
        steps = steps_beyond(10)
        old = daemons[shard]
        os.kill(old.popen.pid, signal.SIGSTOP)
        assign_names(*((4, 1) if shard == 0 else (0, 4)))
        if shard == 0:
            (cluster.folder / "out").rename(cluster.folder / "old")
        new = start(f"shard {shard}", 4)
        wait_for(lambda: "has recovered its weights" in new.log)
        steps = steps_beyond(steps + 50)
        os.kill(old.popen.pid, signal.SIGCONT)
        assert old.wait() == 1
        assert f"another process has the place of shard {shard}" in old.log
        assert not list(cluster.folder.glob("o*/summary.json"))
        assert not list(cluster.folder.glob("o*/checkpoints/*"))
        steps_beyond(steps + 50)

    @pytest.mark.parametrize("host", [0, 1, 2])
    def test_training_goes_on_after_a_link_is_cut_and_restored(self, network, host):
        cluster, made, start, assign_names, steps_beyond = network
        assign_names(0, 1)
        daemons = [start(name, at) for at, name in enumerate(cluster.shards + cluster.workers)]
        steps_beyond(10)
        link = ["ip", "-n", made[host].namespace, "link", "set", "eth0"]
        subprocess.run([*link, "down"], check=True)
        wait_for(lambda: "silent for 1s" in daemons[0].log)
        time.sleep(1.5)
        subprocess.run([*link, "up"], check=True)
        steps_beyond(steps_beyond(0) + 100)
        wait_for(lambda: host == 1 or cluster.events("join"))
        assert all(daemon.popen.poll() is None for daemon in daemons)
