"""TLS credentials, and which callers a shard accepts."""

import json
import os
import shutil
import socket
import ssl
import subprocess
from contextlib import ExitStack, suppress

import grpc
import pytest
import yaml

from tests.harness import doc_commands
from tests.harness.cluster import scrape
from tests.harness.namespaces import hosts
from tests.harness.paths import BIN, WEIR
from tests.harness.processes import free_addresses, wait_for

TLS = {"security.dir": "tls"}
LEAF = "basicConstraints=CA:FALSE\nextendedKeyUsage="
SERVER = LEAF + "serverAuth,clientAuth\nsubjectAltName=DNS:train.example"


def openssl(folder, *words):
    subprocess.run(["openssl", *words], cwd=folder, check=True, capture_output=True, timeout=60)


def sign(folder, stem, issuer, extensions, days=90):
    (folder / "extensions").write_text(extensions)
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", f"{stem}.key"]
    openssl(folder, "req", *key, "-subj", f"/CN={stem}", "-out", "request")
    by = ["-CA", f"{issuer}.pem", "-CAkey", f"{issuer}.key"] if issuer else ["-key", f"{stem}.key"]
    terms = ["-days", str(days), "-extfile", "extensions"]
    openssl(folder, "x509", "-req", "-in", "request", *by, *terms, "-out", f"{stem}.pem")


def make_invalid_credentials(project):
    """Writes three folders of credentials that the job in `tls` must not accept.

    `other` belongs to another job. `mixed` is a copy of it that also trusts this job's authority.
    `expired` has a worker certificate from this job's authority that has expired.
    """
    folder = project.folder
    project.json("certs", "job.yaml", "-o", "other")
    shutil.copytree(folder / "other", folder / "mixed")
    with (folder / "mixed/ca.pem").open("a") as authorities:
        authorities.write((folder / "tls/ca.pem").read_text())
    shutil.copytree(folder / "tls", folder / "expired")
    sign(folder / "expired", "worker", "ca", LEAF + "clientAuth", days=-1)


def test_keys_are_private_and_never_replaced_by_accident(project):
    project.json("certs", "job.yaml", "-o", "tls")
    files = {path.name: path for path in (project.folder / "tls").glob("*.*")}
    assert {files[f"{stem}.key"].stat().st_mode & 0o777 for stem in ("ca", "server", "worker")} == {
        0o600
    }
    before = {name: path.read_bytes() for name, path in files.items()}
    assert "--renew" in project.refusal("certs", "job.yaml", "-o", "tls")
    project.json("certs", "job.yaml", "--renew", settings=TLS)
    changed = {name for name, path in files.items() if path.read_bytes() != before[name]}
    stems = ("server", "worker", "metrics")
    assert changed == {f"{stem}.{kind}" for stem in stems for kind in ("pem", "key")}
    openssl(project.folder / "tls", "verify", "-x509_strict", "-CAfile", "ca.pem", "server.pem")


def test_a_job_gives_the_same_model_with_and_without_tls(project):
    project.json("certs", "job.yaml", "-o", "tls")
    project.json("run", "job.yaml", settings=TLS)
    project.json("run", "job.yaml", settings={"output": "plain"})
    plain = project.folder / "plain/model.safetensors"
    assert (project.out / "model.safetensors").read_bytes() == plain.read_bytes()


def test_no_call_is_answered_without_a_valid_certificate(project):
    project.json("certs", "job.yaml", "-o", "tls")
    make_invalid_credentials(project)
    cluster = project.cluster(TLS)
    options = [("grpc.enable_http_proxy", 0), ("grpc.ssl_target_name_override", "weir-shard")]

    def read(name):
        return (project.folder / name).read_bytes()

    def channel(folder):
        if folder == "plain":
            return grpc.insecure_channel(cluster.addresses[0], options[:1])
        own = [read(f"{folder}/worker.{kind}") for kind in ("key", "pem")] if folder else []
        credentials = grpc.ssl_channel_credentials(read("tls/ca.pem"), *own)
        return grpc.secure_channel(cluster.addresses[0], credentials, options)

    with channel("tls") as authorized:
        assert b"blobs" in authorized.unary_unary("/weir.v1.Shard/GetStatus")(b"", timeout=10)
    calls = ["/grpc.health.v1.Health/Check"]
    calls += [f"/weir.v1.Shard/{name}" for name in ("GetStatus", "Describe", "GetBlock", "Stop")]
    for folder in ("plain", None, "other", "expired"):
        for call in [*calls, "/weir.v1.Shard/Exchange"]:
            with channel(folder) as unauthorized, pytest.raises(grpc.RpcError) as refusal:
                unauthorized.unary_unary(call)(b"", timeout=10)
            assert refusal.value.code() == grpc.StatusCode.UNAVAILABLE
    cluster.await_training(2, steps=20)
    assert cluster.events("leave") == []


def test_renewal_and_restarts_keep_a_job_going_and_leak_no_key(project):
    project.json("certs", "job.yaml", "-o", "tls")
    cluster = project.cluster(TLS)
    keys = {key.read_text() for key in project.folder.glob("tls/*.key")}
    project.json("certs", "job.yaml", "--renew", settings=TLS)
    keys |= {key.read_text() for key in project.folder.glob("tls/*.key")}
    assert len(keys) == 7  # the authority's, and an old and a new one of each of three kinds
    first_shards = [cluster.daemons[name] for name in cluster.shards]
    for name in ("shard 1", "shard 0"):
        cluster.kill_and_restart(name)
        cluster.await_training(2, steps=20)
    late = cluster.start("worker late", "--log-level=debug")
    cluster.await_training(3)
    said = late.log + str(scrape(late.metrics_url())) + cluster.ask("stop").stdout
    cluster.finish()
    said += "".join(daemon.log for daemon in [*first_shards, *cluster.daemons.values()])
    for key in keys:
        assert key.splitlines()[2] not in said


def test_a_users_own_authority_works_with_an_intermediate(project):
    folder = project.folder / "tls"
    folder.mkdir()
    sign(folder, "ca", None, "basicConstraints=CA:TRUE")
    sign(folder, "middle", "ca", "basicConstraints=CA:TRUE")
    for stem, extensions in (("server", SERVER), ("worker", LEAF + "clientAuth")):
        sign(folder, stem, "middle", extensions)
        with (folder / f"{stem}.pem").open("a") as chain:
            chain.write((folder / "middle.pem").read_text())
    assert "security.server_name" in project.refusal("run", "job.yaml", settings=TLS)
    settings = TLS | {"security.server_name": "train.example"}
    assert project.json("run", "job.yaml", settings=settings)["state"] == "finished"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ("rm -r tls", "there is no folder tls"),
        ("rm tls/server.key", "server.key"),
        ("cp tls/worker.key tls/server.key", "server.key is not the key of"),
        ("echo junk > tls/ca.pem", "ca.pem"),
        ("cp tls/worker.key tls/server.key; cp tls/worker.pem tls/server.pem", "serverAuth"),
    ],
)
def test_bad_credentials_are_named_before_a_shard_listens(project, damage, message):
    project.json("certs", "job.yaml", "-o", "tls")
    subprocess.run(damage, shell=True, cwd=project.folder, check=True)
    settings = TLS | {"cluster.servers": free_addresses(1)}
    assert message in project.refusal("server", "job.yaml", settings=settings)


def test_a_shard_without_tls_is_recognised(project):
    project.json("certs", "job.yaml", "-o", "tls")
    cluster = project.cluster({})
    assert "it does not use TLS" in cluster.ask("status", "--set=security.dir=tls").stderr


@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
def test_the_security_guide_trains_on_three_hosts_and_refused_callers_are_told_why(project):
    job = yaml.safe_load((project.folder / "job.yaml").read_text())
    job |= yaml.safe_load(doc_commands.code_blocks("docs/security.md", "yaml")[0])
    job["training"] |= {"epochs": 10**6, "threads": 1}
    (project.folder / "job.yaml").write_text(yaml.safe_dump(job))
    with hosts(4, subnet="10.0.0") as (*vms, home), ExitStack() as stack:
        logins = {}
        for vm in vms:
            (place := project.folder / vm.address).mkdir()
            for data in project.folder.glob("*.npy"):
                shutil.copy(data, place)
            logins[vm.address] = [*vm.prefix, "env", "-C", str(place)]
            stack.callback(vm.kill_processes)
        doc_commands.write_fake_ssh(tools := project.folder / "tools", logins)
        commands = doc_commands.code_blocks("docs/security.md", "sh")[0]
        doc_commands.run(commands, project.folder, [tools, BIN], home.prefix)
        make_invalid_credentials(project)

        def weir(command, *words):
            words = [*home.prefix, WEIR, command, "job.yaml", *words]
            return subprocess.run(
                words, cwd=project.folder, capture_output=True, text=True, timeout=60
            )

        def steps():
            return json.loads(weir("status", "--json").stdout or "{}").get("steps", 0)

        before = wait_for(steps)
        for setting, reason in (
            ("security={mode: none}", "it requires TLS"),
            ("security.dir=other", "another job's"),
            ("security.dir=mixed", "does not accept this machine's certificate"),
            ("security.dir=expired", "worker.pem expired on"),
        ):
            for words in (["status"], ["stop"], ["export", "-o", "stolen"], ["worker"]):
                done = weir(*words, "--set", setting)
                assert done.returncode == 2, done.stderr
                assert reason in done.stderr.splitlines()[-1]
        assert not (project.folder / "stolen").exists()
        assert steps() > before
        assert json.loads(weir("stop", "--json").stdout)["test_accuracy"] > 0.9
        history = (project.folder / "10.0.0.1/out/history.jsonl").read_text()
        assert '"leave"' not in history


def test_failed_handshakes_are_logged_once_and_metrics_use_tls_if_asked(project):
    project.json("certs", "job.yaml", "-o", "tls")
    cluster = project.cluster({**TLS, "security.metrics_tls": True})
    shard = cluster.daemons["shard 0"]
    assert "handshake" not in shard.log
    host, port = cluster.addresses[0].split(":")
    for _ in range(5):
        with socket.create_connection((host, int(port)), timeout=10) as plain:
            plain.sendall(b"GET / HTTP/1.0\r\n\r\n")
            with suppress(OSError):
                plain.recv(100)
    wait_for(lambda: "a TLS handshake failed" in shard.log)
    assert shard.log.count("a TLS handshake failed") == 1

    trust = ssl.create_default_context(cafile=project.folder / "tls/ca.pem")
    for name in ("shard 0", "worker 0"):
        scheme, _, address = cluster.daemons[name].metrics_url().partition("://")
        assert scheme == "https"
        link = socket.create_connection(("127.0.0.1", int(address.split(":")[1])), timeout=10)
        with trust.wrap_socket(link, server_hostname="weir-metrics") as secure:
            secure.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
            assert secure.recv(100).startswith(b"HTTP/1.1 200")

    (project.folder / "tls/metrics.key").unlink()
    late = cluster.start("worker late")
    assert late.wait() == 2
    assert "`weir certs --renew` makes them" in late.log
