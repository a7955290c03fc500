"""Jobs whose daemons are partly of the last release and partly of this build."""

import json
import shutil
import signal
import subprocess
import sys

import pytest

from tests.harness.cluster import Cluster
from tests.harness.paths import BIN
from tests.harness.processes import free_addresses, set_options

# The builds of shard 0, shard 1, worker 0 and worker 1.
MIXES = {
    "released-workers": ("new", "new", "released", "released"),
    "released-shards": ("released", "released", "new", "new"),
    "released-coordinator": ("released", "new", "new", "released"),
    "new-coordinator": ("new", "released", "released", "new"),
}
OTHER = {"new": "released", "released": "new"}

SCRIPT = """\
import sys
import torch
from torch.utils.data import DataLoader, TensorDataset
import weir, weir.torch

print("package", weir.__file__, flush=True)
torch.set_num_threads(1)
torch.manual_seed(0)
inputs = torch.randn(512, 20)
data = TensorDataset(inputs, (inputs[:, 0] > 0).long())
model = torch.nn.Sequential(
    torch.nn.Linear(20, 64), torch.nn.BatchNorm1d(64), torch.nn.ReLU(), torch.nn.Linear(64, 2)
)
optimizer = weir.torch.DistributedOptimizer(torch.optim.Adam(model.parameters(), 1e-2), model)
for x, y in DataLoader(data, batch_sampler=optimizer.sampler(data, batch_size=16, epochs=5)):
    optimizer.zero_grad()
    torch.nn.functional.cross_entropy(model(x), y).backward()
    optimizer.step()
optimizer.close()
right = (model.eval()(inputs).argmax(1) == data.tensors[1]).float().mean()
sys.exit(0 if right > 0.9 else f"the accuracy is only {right}")
"""


def start(cluster, builds, mix, *script):
    for name, build in zip(cluster.shards + cluster.workers, mix, strict=True):
        cluster.start(name, *(script if name in cluster.workers else ()), bin=builds[build])


def make_cluster(project, settings=None):
    settings = {"cluster.start_timeout": "60s", **(settings or {})}
    return project.keep(Cluster(project.folder / "job.yaml", project.folder, 2, 2, settings))


def weir(project, bin, *words, settings=None):
    command = [bin / "weir", *words, *set_options(settings or {})]
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    return done


def test_the_two_builds_are_different_versions(project, builds):
    assert len({weir(project, bin, "--version").stdout for bin in builds.values()}) == 2


@pytest.mark.parametrize("mix", MIXES)
def test_a_mixed_sync_job_gives_the_released_model(project, builds, mix):
    weir(project, builds["released"], "run", "job.yaml", settings={"output": "expected"})
    cluster = make_cluster(project)
    start(cluster, builds, MIXES[mix])
    assert cluster.finish()["state"] == "finished"
    expected = project.folder / "expected" / "model.safetensors"
    assert (project.out / "model.safetensors").read_bytes() == expected.read_bytes()


@pytest.mark.parametrize("mix", MIXES)
def test_a_mixed_pytorch_job_finishes_with_a_trained_model(project, builds, mix):
    (project.folder / "job.yaml").write_text("output: out\n")
    (project.folder / "train.py").write_text(SCRIPT)
    cluster = make_cluster(project)
    del cluster.settings["training.threads"]
    start(cluster, builds, MIXES[mix], "--", sys.executable, "train.py")
    summary = cluster.finish()
    assert (summary["state"], summary["samples"]) == ("finished", 5 * 512)
    for name, build in zip(cluster.workers, MIXES[mix][2:], strict=True):
        assert f"package {builds[build].parent}/python/" in cluster.daemons[name].log


@pytest.mark.parametrize(
    ("shards", "replaced"),
    [(("new", "new"), True), (("new", "released"), False), (("released", "new"), False)],
)
def test_a_change_after_the_last_step_reaches_a_released_worker_or_gets_a_warning(
    project, builds, shards, replaced
):
    ending = """
new = hasattr(optimizer, "finish")
if new:
    optimizer.log(loss=1)
    torch.nn.init.ones_(model[0].bias)
optimizer.close()
print("replaced:", bool((model[0].bias == 1).all()))
"""
    (project.folder / "job.yaml").write_text("output: out\n")
    (project.folder / "train.py").write_text(SCRIPT.split("optimizer.close()")[0] + ending)
    cluster = make_cluster(project)
    del cluster.settings["training.threads"]
    start(cluster, builds, (*shards, "new", "released"), "--", sys.executable, "train.py")
    assert cluster.finish()["state"] == "finished"
    new, released = (cluster.daemons[name].log for name in cluster.workers)
    assert f"replaced: {replaced}" in new
    assert f"replaced: {replaced}" in released
    assert ("are not in the final model" in new) != replaced


def test_a_script_resumes_with_the_optimizer_that_the_release_saved(project, builds):
    ending = """
print("steps", optimizer.global_step, int(optimizer.state[model[0].bias].get("step", 0)))
while not hasattr(optimizer, "finish"):
    model(inputs).sum().backward()
    optimizer.step()
optimizer.close()
"""
    (project.folder / "job.yaml").write_text("output: out\n")
    (project.folder / "train.py").write_text(SCRIPT.split("for x, y in")[0] + ending)
    for build in ("released", "new"):
        cluster = make_cluster(project)
        del cluster.settings["training.threads"]
        start(cluster, builds, [build] * 4, "--", sys.executable, "train.py")
        if build == "released":
            cluster.await_training(2, steps=5)
            cluster.ask("stop").check_returncode()
        steps = cluster.finish()["steps"]
    log = cluster.daemons["worker 0"].log
    assert f"steps {steps} {steps}" in log or f"steps {steps} {steps + 1}" in log


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
@pytest.mark.parametrize("first", ["released", "new"])
def test_a_running_job_changes_version_one_daemon_at_a_time(project, builds, first, mode):
    cluster = make_cluster(project, {"training.epochs": 10**6, "consistency.mode": mode})
    start(cluster, builds, [first] * 4)
    cluster.await_training(2, steps=20)
    for name, how in (
        ("shard 1", signal.SIGKILL),
        ("worker 0", signal.SIGTERM),
        ("shard 0", signal.SIGKILL),
        ("worker 1", signal.SIGKILL),
    ):
        cluster.signal(name, how)
        cluster.daemons[name].wait()
        cluster.start(name, bin=builds[OTHER[first]])
        cluster.await_training(2, steps=20)
    assert cluster.ask("stop").returncode == 0
    summary = cluster.finish()
    assert (summary["state"], len(cluster.events("recovery"))) == ("stopped", 2)
    assert not cluster.events("resume")
    assert summary["test_accuracy"] > 0.9


@pytest.mark.parametrize("first", ["released", "new"])
def test_each_build_resumes_and_reads_what_the_other_wrote(project, builds, first):
    writer, reader = builds[first], builds[OTHER[first]]
    weir(project, writer, "run", "job.yaml")
    shutil.copytree(project.out, project.folder / "expected")

    scoring = ["eval", "out/model.safetensors", "--inputs=test-x.npy", "--labels=test-y.npy"]
    assert weir(project, reader, *scoring).stdout == weir(project, writer, *scoring).stdout
    weir(project, reader, "export", "job.yaml", "-o", "exported")
    model = project.out / "model.safetensors"
    assert (project.folder / "exported").read_bytes() == model.read_bytes()
    weir(project, reader, "report", "out", "-o", "report.html")

    longer = {"training.epochs": 3}
    weir(project, writer, "run", "job.yaml", settings={**longer, "output": "expected"})
    assert "resuming from" in weir(project, reader, "run", "job.yaml", settings=longer).stderr
    assert model.read_bytes() == (project.folder / "expected" / model.name).read_bytes()


def featured(project, *words, servers):
    """The command of a daemon whose job requires the feature `made-up`."""
    settings = [f"cluster.servers={json.dumps(servers)}", "cluster.workers=1"]
    return [BIN / "feature_daemon", *words, project.folder / "job.yaml", *settings]


@pytest.mark.parametrize("role", [["worker"], ["server", "--shard=1"]])
def test_a_released_daemon_is_told_the_feature_that_it_lacks(project, builds, role):
    servers = free_addresses(2)
    command = featured(project, "server", "0", servers=servers)
    with subprocess.Popen(command, cwd=project.folder) as coordinator:
        try:
            settings = set_options({"cluster.servers": servers, "cluster.workers": 1})
            command = [builds["released"] / "weir", *role, "job.yaml", *settings]
            done = subprocess.run(
                command, cwd=project.folder, capture_output=True, text=True, timeout=60
            )
            assert coordinator.poll() is None
        finally:
            coordinator.kill()
    assert done.returncode == 2
    assert "the job needs the feature 'made-up', which it does not support" in done.stderr


def test_a_new_worker_names_the_feature_that_a_released_shard_lacks(project, builds):
    cluster = project.keep(Cluster(project.folder / "job.yaml", project.folder, 1, 1, {}))
    cluster.start("shard 0", bin=builds["released"])
    command = featured(project, "worker", servers=cluster.addresses)
    done = subprocess.run(command, cwd=project.folder, capture_output=True, text=True, timeout=60)
    assert done.returncode == 2
    assert "the job needs the feature 'made-up', which shard 0 at" in done.stderr
    assert cluster.await_status(lambda status: not status["workers"])["samples"] == 0


def test_a_relay_names_a_shard_or_a_worker_that_is_too_old_for_it(project, builds):
    cluster = make_cluster(project)
    cluster.start("shard 0", bin=builds["released"])
    relay = cluster.start("relay east")
    address = cluster.relay("east")
    old = cluster.start(
        "worker old",
        f"--set=cluster.servers={[address, cluster.addresses[1]]}",
        bin=builds["released"],
    )
    assert old.wait() == 2
    assert "too old to go through a relay" in old.log
    cluster.start("worker new", "--relay", address)
    assert relay.wait() == 2
    assert "upgrade Weir there" in relay.log
