"""The manifests from `weir deploy`, on a real control plane."""

import subprocess
import time

import pytest
from control_plane import Nodes, control_plane

from tests.harness.paths import ROOT, WEIR
from tests.harness.processes import wait_for

SCRIPT = ["--", "python", "train.py"]


@pytest.fixture
def plane(network, tmp_path):
    with control_plane(network[0], tmp_path) as started:
        yield started


def deploy(job, folder, *words):
    command = [WEIR, "deploy", ROOT / "examples" / job, "--target=kubernetes", "-o", folder]
    subprocess.run([*command, *words], check=True)
    return folder


@pytest.fixture
def nodes(plane, tmp_path):
    """Four nodes that run the pods of a script's job with one worker."""
    keys = ["cluster={servers: 1, workers: 1}", "checkpoint.mirror=s3://bucket/run"]
    options = ["--namespace=default", "--volume-size=0", *(f"--set={key}" for key in keys)]
    folder = deploy("pytorch/job.yaml", tmp_path / "files", *options, *SCRIPT)
    with Nodes(plane, 4) as started:
        plane.must("apply", "-f", folder / "manifests")
        wait_for(lambda: started.running("shard-0") and started.running("worker"), 120)
        yield started


def end_worker(nodes, exit_status):
    (pod,) = wait_for(lambda: nodes.running("worker"), 200)
    nodes.end(pod, exit_status)


def workers_job(plane):
    """Returns the status of the workers' Job, with its conditions as a mapping to their reasons."""
    (job,) = (job for job in plane.get("jobs") if job["metadata"]["name"].endswith("-workers"))
    reasons = {each["type"]: each.get("reason") for each in job["status"].get("conditions", [])}
    return job["status"] | reasons


def test_an_api_server_accepts_the_manifests(plane, tmp_path):
    plane.must("create", "namespace", "123")
    plane.must("label", "namespace", "123", "pod-security.kubernetes.io/enforce=restricted")
    wait_for(lambda: plane.get("serviceaccounts", "-n", "123"))
    options = ["--gpu", "--cpus=4", "--memory=8Gi", "--data-claim=data", "--set=name='9: $(é)'"]
    for index, (job, words) in enumerate(
        [("fashion.yaml", []), ("pytorch/job.yaml", [*options, "--", "python", "a b.py"])]
    ):
        folder = deploy(job, tmp_path / str(index), "--namespace=123", *words)
        files = ["-f", folder / "manifests", "-f", folder / "results.yaml"]
        assert "-workers created" in plane.must(
            "apply", "--validate=strict", "--warnings-as-errors", *files
        )


def test_a_lost_nodes_shard_is_replaced_soon_and_its_worker_once_the_node_is_deleted(plane, nodes):
    lost = {*nodes.running("shard-0").values(), *nodes.running("worker").values()}
    nodes.alive -= lost
    began = time.monotonic()
    wait_for(lambda: nodes.running("shard-0"), 290)
    print(f"the shard was replaced after {time.monotonic() - began:.0f} s")
    plane.must("delete", "node", *lost)  # as a cloud does when the machine is gone
    wait_for(lambda: nodes.running("worker"), 290)
    assert "failed" not in workers_job(plane)


def test_a_worker_that_was_told_to_leave_is_replaced_and_one_that_succeeds_is_not(plane, nodes):
    end_worker(nodes, 75)
    end_worker(nodes, 0)
    wait_for(lambda: "Complete" in workers_job(plane))
    assert "failed" not in workers_job(plane)


def test_an_invalid_job_ends_the_workers_at_once(plane, nodes):
    end_worker(nodes, 2)
    assert wait_for(lambda: workers_job(plane).get("Failed")) == "PodFailurePolicy"


def test_a_scripts_own_error_ends_the_workers_after_three_retries(plane, nodes):
    for _ in range(4):
        end_worker(nodes, 1)
    assert wait_for(lambda: workers_job(plane).get("Failed")) == "BackoffLimitExceeded"
