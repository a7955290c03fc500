"""The files from `weir deploy`, on a real Slurm and a real Kubernetes API server."""

import json
import subprocess
from contextlib import ExitStack

import pytest

from conftest import CACHE
from tests.harness.paths import ROOT, WEIR
from tests.harness.processes import wait_for

SLURM = """
ClusterName=test
SlurmctldHost=vm0
SlurmUser=root
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
SlurmctldPidFile=/run/slurmctld.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
AuthInfo=cred_expire=10
NodeName=vm0 CPUs=2
PartitionName=small Nodes=vm0
"""


def test_slurm_runs_the_job_to_its_end_across_a_requeue(boot):
    machine = boot(0)
    (machine.root / "etc/slurm/slurm.conf").write_text(SLURM)
    (machine.root / "etc/slurm/cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
    machine.run("systemctl start munge; slurmctld; slurmd; useradd -m user")
    home = machine.root / "home/user"

    def user(script):
        (home / "script").write_text(script)
        return machine.run("runuser -l user -c 'bash -e script'")

    user(
        "cp /usr/share/doc/weir/examples/fashion.yaml .\n"
        "weir deploy fashion.yaml --target slurm -o 'my job' --partition small --account lab "
        "--time 30 --set cluster.workers=2 --set training.epochs=12\n"
        "sbatch 'my job/job.sbatch'"
    )
    history = home / "runs/fashion/history.jsonl"
    wait_for(lambda: history.exists() and "progress" in history.read_text())
    assert len(list((home / "my job/monitoring/targets").iterdir())) == 4
    user("scancel --batch --signal=USR1 1")  # Slurm sends this before the time limit
    wait_for(lambda: user("squeue -h") == "", 500)
    assert {"JobState=COMPLETED", "Restarts=1"} <= set(user("scontrol show job 1").split())
    summary = json.loads((home / "runs/fashion/summary.json").read_text())
    assert summary["samples"] == 12 * 60000
    assert summary["test_accuracy"] > 0.88
    assert '"resume"' in history.read_text()


@pytest.fixture
def kubectl(network, tmp_path):
    tools = CACHE / "kubernetes/bin"
    if not (tools / "kube-apiserver").exists():
        packages = ["kubernetes-server", "kubernetes-client", "etcd"]
        words = ["micromamba", "create", "-y", "-p", tools.parent, "-c", "conda-forge", *packages]
        subprocess.run(words, check=True)
    subprocess.run(["openssl", "genrsa", "-out", tmp_path / "key"], check=True)
    (tmp_path / "tokens").write_text("secret,admin,1,system:masters\n")
    server = ["kube-apiserver", "--etcd-servers=http://127.0.0.1:2379", "--cert-dir=."]
    server += ["--service-account-key-file=key", "--service-account-signing-key-file=key"]
    server += ["--service-account-issuer=test", "--token-auth-file=tokens"]
    server += ["--advertise-address=10.0.0.1", "--service-cluster-ip-range=10.96.0.0/24"]
    inside = [*network[0].prefix, "env", "-i", f"PATH={tools}", f"HOME={tmp_path}"]

    def run(*words):
        login = ["--server=https://127.0.0.1:6443", "--token=secret", "--insecure-skip-tls-verify"]
        words = [*inside, "kubectl", *login, *words]
        return subprocess.run(words, capture_output=True, text=True, timeout=60)

    with ExitStack() as stack:
        for words in (["etcd"], server):
            process = stack.enter_context(subprocess.Popen([*inside, *words], cwd=tmp_path))
            stack.callback(process.kill)
        wait_for(lambda: run("get", "--raw=/readyz").returncode == 0, 120)
        yield run


def test_an_api_server_accepts_the_manifests(kubectl, tmp_path):
    for words in (
        ["create", "namespace", "123"],
        ["create", "serviceaccount", "default", "-n", "123"],
        ["label", "namespace", "123", "pod-security.kubernetes.io/enforce=restricted"],
    ):
        assert kubectl(*words).returncode == 0
    options = ["--gpu", "--cpus=4", "--memory=8Gi", "--data-claim=data", "--set=name='9: $(é)'"]
    for index, (job, words) in enumerate(
        [("fashion.yaml", []), ("pytorch/job.yaml", [*options, "--", "python", "a b.py"])]
    ):
        folder = tmp_path / str(index)
        deploy = [WEIR, "deploy", ROOT / "examples" / job, "--target=kubernetes", "-o", folder]
        subprocess.run([*deploy, "--namespace=123", *words], check=True)
        files = ["-f", folder / "manifests", "-f", folder / "results.yaml"]
        done = kubectl("apply", "--validate=strict", "--warnings-as-errors", *files)
        assert done.returncode == 0, done.stderr
        assert "-workers created" in done.stdout
