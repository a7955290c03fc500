"""checkpoint.mirror, as a folder and on a real S3 server."""

import os
import shutil
import subprocess

import pytest

from tests.harness.cluster import scrape
from tests.harness.processes import free_addresses, wait_for
from tests.harness.tcp_relay import Relay

EVERY = {"checkpoint.every": "1s", "checkpoint.keep": 2}
KEYS = {"AWS_ACCESS_KEY_ID": "weir-test", "AWS_SECRET_ACCESS_KEY": "not-a-secret"}


def numbered(folder):
    return sorted(path.name for path in (folder / "checkpoints").glob("0*.ckpt"))


def lose_everything(project, cluster):
    cluster.__exit__()
    for folder in [project.out, *project.folder.glob("state-*")]:
        shutil.rmtree(folder)


@pytest.fixture
def store(project, monkeypatch):
    """Starts MinIO, and returns the relay through which jobs reach it and its bucket's folder."""
    if shutil.which("minio") is None:
        pytest.skip("there is no minio; ./build.sh installs it if micromamba is there")
    address, console = free_addresses(2)
    bucket = project.folder / "minio/bucket"
    bucket.mkdir(parents=True)
    user, password = KEYS.values()
    environment = {"MINIO_ROOT_USER": user, "MINIO_ROOT_PASSWORD": password, "MINIO_UPDATE": "off"}
    words = [shutil.which("minio"), "server", f"--address={address}", bucket.parent]
    words += [f"--console-address={console}", f"--certs-dir={project.folder}/certs"]
    environment |= {"HOME": str(project.folder), "MINIO_BROWSER": "off"}
    server = project.keep(subprocess.Popen(words, env=environment))
    relay = project.keep(Relay(address))
    for name, value in {**KEYS, "AWS_ENDPOINT_URL": f"http://{relay.address}"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    project.json("certs", "job.yaml", "-o", "bundle")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(project.folder / "bundle/ca.pem"))
    wait_for((bucket.parent / ".minio.sys/config/config.json").exists)
    try:
        yield relay, bucket
    finally:
        server.kill()


@pytest.mark.parametrize("exchange", ["server", "allgather"])
def test_a_folder_gets_the_model_and_an_empty_disk_resumes_from_it(project, exchange):
    if exchange != "server" and shutil.which("mpirun") is None:
        pytest.skip("there is no mpirun")
    settings = {"checkpoint.mirror": "safe", "cluster.exchange": exchange}
    assert project.json("run", "job.yaml", settings=settings)["warnings"] == []
    safe = project.folder / "safe"
    model = (project.out / "model.safetensors").read_bytes()
    assert (safe / "model.safetensors").read_bytes() == model
    shutil.rmtree(project.out)
    summary = project.json("run", "job.yaml", settings={**settings, "training.epochs": 3})
    assert sum(worker["samples"] for worker in summary["workers"]) == 1001
    assert numbered(safe) == ["00000001.ckpt", "00000002.ckpt"]


def test_a_job_with_another_output_neither_resumes_nor_replaces_a_mirror(project):
    mirror = {"checkpoint.mirror": "safe"}
    project.json("run", "job.yaml", settings=mirror)
    model = project.folder / "safe/model.safetensors"
    before = model.read_bytes()
    other = {**mirror, "output": "other", "seed": 1}
    done = project.weir("run", "job.yaml", settings=other)
    assert (done.returncode, "whose output is 'out'" in done.stderr) == (2, True), done.stderr
    for place, cause in (("safe", "holds another run"), ("out", "is not a mirror")):
        settings = {**other, "checkpoint.mirror": place}
        assert (
            cause in project.json("run", "job.yaml", "--restart", settings=settings)["warnings"][0]
        )
    assert model.read_bytes() == (project.out / "model.safetensors").read_bytes() == before


def test_a_finished_run_or_another_model_in_the_mirror_is_replaced_only_with_restart(project):
    mirror = {"checkpoint.mirror": "safe"}
    project.json("run", "job.yaml", settings=mirror)
    (project.folder / "safe/notes.txt").write_text("mine")
    shutil.rmtree(project.out)
    smaller = {**mirror, "model.layers.0.dense.units": 8}
    for settings, cause in ((mirror, "a finished job"), (smaller, "the checkpoints of another")):
        done = project.weir("run", "job.yaml", settings=settings)
        assert (done.returncode, f"safe holds {cause}" in done.stderr) == (2, True), done.stderr
        assert numbered(project.out) == []
    project.json("run", "job.yaml", "--restart", settings=smaller)
    model = (project.folder / "safe/model.safetensors").read_bytes()
    assert model == (project.out / "model.safetensors").read_bytes()
    assert (project.folder / "safe/notes.txt").exists()


@pytest.mark.parametrize("place", ["~/safe", "s3:/bucket/x", "gs://bucket", "out", "out/safe"])
def test_a_mistyped_mirror_is_refused(project, place):
    assert "checkpoint.mirror" in project.refusal(
        "check", "job.yaml", settings={"checkpoint.mirror": place}
    )


def test_a_damaged_copy_falls_back_to_the_one_before(project):
    mirror = {"checkpoint.mirror": "safe"}
    for epochs in (1, 2):
        project.json("run", "job.yaml", settings={**mirror, "training.epochs": epochs})
    newest = max((project.folder / "safe/checkpoints").iterdir())
    os.truncate(newest, 1000)
    shutil.rmtree(project.out)
    done = project.weir("run", "job.yaml", settings=mirror)
    assert done.returncode == 0
    assert f"{newest.name} is damaged" in done.stderr
    assert "after 1,001 samples" in done.stderr


def test_a_job_that_loses_every_disk_resumes_from_a_store_that_failed_in_an_upload(project, store):
    relay, bucket = store
    settings = {**EVERY, "checkpoint.mirror": "s3://bucket/a b/é"}
    cluster = project.cluster(settings)
    wait_for(lambda: len(numbered(bucket / "a b/é")) == 2)

    relay.up.limit(4e6)
    wait_for(lambda: sum(size for _, size in relay.up.chunks) > 500_000)
    address, relay.target = relay.target, free_addresses(1)[0]
    relay.break_connections()
    url = cluster.daemons["shard 0"].metrics_url()
    wait_for(lambda: scrape(url)["weir_mirror_failing"] == 1)
    status = cluster.await_training(2, steps=50)
    assert "checkpoint.mirror is out of date" in status["warnings"][0]
    lose_everything(project, cluster)

    done = project.weir("run", "job.yaml", settings=settings)
    assert (done.returncode, "cannot be read" in done.stderr) == (1, True), done.stderr

    relay.target = address
    relay.up.limit(0)
    cluster = project.cluster(settings)
    assert cluster.events("resume")[0]["samples"] > 0
    assert cluster.ask("stop").returncode == 0
    assert cluster.finish()["warnings"] == []
    assert (bucket / "a b/é/model.safetensors").exists()
