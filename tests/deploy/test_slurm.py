"""The files from `weir deploy`, on a real Slurm."""

import json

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
