"""The Dockerfile's image and the manifests from `weir deploy`, under a real kubelet."""

import json
import subprocess

import pytest
from control_plane import control_plane
from kubelet import IMAGE, add_runtime, publish_services, start_node

from conftest import TOOLS, add_layer
from tests.harness.paths import ROOT, WEIR
from tests.harness.processes import wait_for

DATA = "/usr/share/datasets/fashion-mnist"

pytestmark = pytest.mark.timeout(1800)


@pytest.fixture(scope="module")
def layers(with_weir, tmp_path_factory):
    with_runtime = add_runtime(with_weir, tmp_path_factory.mktemp("runtime"))
    return add_layer(with_runtime, tmp_path_factory.mktemp("tools"), TOOLS)


class Cluster:
    """A control plane with one node."""

    def __init__(self, plane, machine, folder):
        self.plane = plane
        self.machine = machine
        self.files = folder / "files"

    def add_volume(self, claim, path):
        """Offers a folder of the node to the claim of this name."""
        self.machine.run(f"mkdir -p {path}")
        node = {"key": "kubernetes.io/hostname", "operator": "Exists"}
        spec = {
            "capacity": {"storage": "10Gi"},
            "accessModes": ["ReadWriteOnce"],
            "claimRef": {"namespace": "default", "name": claim},
            "local": {"path": path},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [{"matchExpressions": [node]}]}},
        }
        self.create("PersistentVolume", claim, spec)

    def create(self, kind, name, spec):
        self.plane.apply(
            [{"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, "spec": spec}]
        )

    def deploy(self, job, *words):
        command = [WEIR, "deploy", ROOT / "examples" / job, "--target=kubernetes", "-o", self.files]
        subprocess.run([*command, f"--image={IMAGE}", *words], check=True)
        self.plane.must("apply", "-f", self.files / "manifests")
        publish_services(self.machine, self.plane)

    def await_jobs(self, condition, *which):
        words = ["wait", "job", *which, f"--for=condition={condition}", "--timeout=600s"]
        self.plane.must(*words, seconds=660)

    def restarts(self):
        """Returns how often each daemon's container has been restarted in its pod."""
        return sorted(
            (pod["metadata"]["labels"]["daemon"], status["restartCount"])
            for pod in self.plane.get("pods", "-ldaemon")
            for status in pod["status"]["containerStatuses"]
        )


@pytest.fixture
def cluster(boot, network, tmp_path):
    with control_plane(network[0], tmp_path) as plane:
        machine = boot(0)
        start_node(machine, plane)
        yield Cluster(plane, machine, tmp_path)


def test_a_job_trains_to_its_end_although_both_shards_are_killed(cluster, tmp_path):
    cluster.add_volume("weir-fashion", "/srv/state")
    cluster.add_volume("data", DATA)
    size = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    cluster.create("PersistentVolumeClaim", "data", size)
    keys = ["--set=cluster.workers=2", "--set=training.threads=1", "--set=training.epochs=8"]
    cluster.deploy("fashion.yaml", "--data-claim=data", f"--workdir={DATA}", *keys)
    history = cluster.machine.root / "srv/state/output/history.jsonl"

    def await_event(kind, count):
        wait_for(lambda: history.exists() and history.read_text().count(f'"{kind}"') >= count, 300)

    await_event("progress", 1)
    for killed, shard in enumerate((1, 0), 1):
        cluster.machine.run(f"pkill -KILL -f '^weir server .*--shard[= ]{shard}'")
        await_event("recovery", killed)
    cluster.await_jobs("Complete", "--all")
    assert cluster.restarts() == [("shard-0", 1), ("shard-1", 1), ("worker", 0), ("worker", 0)]

    cluster.plane.must("apply", "-f", cluster.files / "results.yaml")
    cluster.plane.must("wait", "pod/weir-fashion-results", "--for=condition=Ready")
    cluster.plane.must("cp", "weir-fashion-results:/results/output", "output")
    summary = json.loads((tmp_path / "output/summary.json").read_text())
    assert summary["samples"] == 8 * 60000
    assert summary["test_accuracy"] > 0.88


def test_a_scripts_pod_has_a_home_and_shared_memory_and_its_error_ends_the_job(cluster):
    cluster.add_volume("weir-pytorch", "/srv/state")
    script = 'touch ~/file && head -c 100M /dev/zero >/dev/shm/file && echo "$USER wrote"; exit 1'
    keys = ["--set=name=pytorch", "--set=cluster={servers: 1, workers: 1}"]
    cluster.deploy("pytorch/job.yaml", *keys, "--", "sh", "-c", script)
    cluster.await_jobs("Failed", "weir-pytorch-workers")
    assert cluster.plane.must("logs", "-ldaemon=worker").count("weir wrote") == 4
