"""The generated monitoring configuration on a real Prometheus, and logs in JSON."""

import json
import os
import shutil
import subprocess
import urllib.parse
from datetime import datetime

import pytest

from tests.harness.namespaces import hosts
from tests.harness.paths import ROOT, WEIR
from tests.harness.processes import Process, wait_for


def test_the_alerts_fire_when_they_should_and_only_then():
    subprocess.run(["promtool", "test", "rules", ROOT / "tests/fixtures/alerts.yml"], check=True)


@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
def test_prometheus_finds_every_daemon_over_tls_and_every_panel_but_power_has_data(project):
    settings = {"cluster.servers": ["10.77.0.1:7070", "10.77.0.1:7071"], "training.epochs": 10**6}
    settings |= {"training.threads": 1, "security.metrics_tls": True}
    words = ["--target=systemd", "-o", "d", "--workdir=/proc/self/cwd", f"--program={WEIR}"]
    project.json("deploy", "job.yaml", *words, settings=settings)
    folder = project.folder / "d"
    with hosts(3) as made:

        def start(daemon, host):
            unit = (folder / daemon / f"weir-blobs-{daemon}.service").read_text()
            words = unit.partition("ExecStart=")[2].partition("\n")[0].split()[1:]
            words[1] = folder / daemon / "job.yaml"
            words = [word for word in words if "--state-dir" not in str(word)]
            project.keep(Process([*words, "--set=output=out"], project.folder, host.prefix))

        for daemon, host in (("shard-0", 0), ("shard-1", 0), ("worker", 1), ("worker", 2)):
            start(daemon, made[host])
        words = [shutil.which("prometheus"), f"--config.file={folder}/monitoring/prometheus.yml"]
        words += ["--web.listen-address=127.0.0.1:9090", f"--storage.tsdb.path={folder}/series"]
        server = project.keep(subprocess.Popen([*made[0].prefix, *words]))

        def query(text):
            reply = made[0].get(f"http://127.0.0.1:9090/api/v1/{text}")
            return json.loads(reply)["data"] if reply else {}

        def series(expression):
            return query("query?" + urllib.parse.urlencode({"query": expression})).get("result", [])

        try:
            wait_for(lambda: len(series("rate(weir_steps_total[1m]) > 0")) == 4, 120)
            panels = json.loads((folder / "monitoring/dashboard.json").read_text())["panels"]
            assert len(panels) > 10
            # The Power panel needs an energy counter, which the machine may not have.
            for panel in panels:
                for target in panel["targets"] if panel["title"] != "Power" else []:
                    text = target["expr"].replace("$job", "weir-blobs")
                    assert series(text.replace("$__rate_interval", "1m")), text
            rules = query("rules")["groups"][0]["rules"]
            assert sum(rule["type"] == "alerting" for rule in rules) == 9
            assert query("alerts")["alerts"] == []
        finally:
            server.kill()


def test_logs_as_json_have_an_object_on_every_line(project):
    cluster = project.cluster({}, start=False)
    for name in cluster.shards:
        cluster.start(name, "--log-format=json")
    cluster.start('worker "é\\', "--log-format=json", "--processes=2")
    cluster.await_training(2)
    wrong = cluster.start("worker wrong", "--log-format=json", "--set=seed=7")
    assert wrong.wait() == 2
    cluster.ask("stop")
    for daemon in cluster.daemons.values():
        daemon.wait()
        entries = list(map(json.loads, daemon.log.splitlines()))
        assert entries
        for entry in entries:
            assert datetime.fromisoformat(entry["time"]).tzinfo
            assert entry["level"] in ("info", "warning", "error")
    assert "seed" in entries[-1]["message"]
    assert entries[-1]["level"] == "error"
