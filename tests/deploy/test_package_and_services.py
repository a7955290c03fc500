"""The .deb package, upgrades of it, and jobs under systemd and cloud-init."""

import json
import shutil
import subprocess

import pytest

from conftest import add_layer
from tests.harness import doc_commands
from tests.harness.paths import BIN, ROOT
from tests.harness.processes import wait_for

EXAMPLE = "/usr/share/doc/weir/examples/fashion.yaml"
LOCAL = """--set 'cluster={servers: ["127.0.0.1:7070"], workers: 1}' --set training.threads=1"""
WORKER, SHARD = "weir-fashion-worker", "weir-fashion-shard-0"
may_build_the_release = pytest.mark.timeout(3600)


def state(machine, unit, *keys):
    return [machine.run(f"systemctl show {unit} --value -p {key}") for key in keys]


def await_steps(machine, beyond=0):
    def steps():
        status = machine.run("weir status d/job.yaml --json", check=False)
        found = json.loads(status or "{}").get("steps", 0)
        return found if found > beyond else None

    return wait_for(steps)


def start_services(machine):
    """Starts a shard and a worker on a job that outlasts the test, and waits for a step."""
    machine.run(f"weir deploy {EXAMPLE} --target systemd -o d {LOCAL} --set training.epochs=1000")
    machine.run("d/shard-0/install.sh; d/worker/install.sh")
    return await_steps(machine)


def restart_each_service(machine):
    """Ends the worker and then the shard, and waits each time until the job trains again."""
    steps = await_steps(machine)
    for unit, signal in ((WORKER, "TERM"), (SHARD, "KILL")):
        machine.run(f"systemctl kill --kill-whom=main -s {signal} {unit}")
        wait_for(lambda unit=unit: state(machine, unit, "NRestarts") == ["1"])
        steps = await_steps(machine, await_steps(machine, steps) + 20)


def stop_job(machine):
    """Returns the job's summary, once both services have ended."""
    summary = json.loads(machine.run("weir stop d/job.yaml --json"))
    for unit in (WORKER, SHARD):
        wait_for(lambda unit=unit: state(machine, unit, "SubState") == ["dead"])
    return summary


def version_of(package):
    return subprocess.check_output(["dpkg-deb", "-f", package, "Version"], text=True).strip()


def install_package(machine, package):
    """Replaces the Weir that the machine has, even with an older one."""
    shutil.copy(package, machine.root / "root/next.deb")
    machine.run("dpkg -i next.deb")
    assert machine.run("weir --version") == f"weir {version_of(package)}"


def running_versions(machine):
    """The versions of the services' processes, whose program may have been replaced on disk."""
    pids = [state(machine, unit, "MainPID")[0] for unit in (WORKER, SHARD)]
    return {machine.run(f"/proc/{pid}/exe --version").removeprefix("weir ") for pid in pids}


def events(machine, kind):
    lines = machine.run("cat /var/lib/weir-fashion/output/history.jsonl").splitlines()
    return [line for line in map(json.loads, lines) if line["event"] == kind]


@pytest.fixture
def released_machine(boot, released_package, package):
    """A machine whose services train a job with the last release."""
    old, new = version_of(released_package), version_of(package)
    subprocess.run(["dpkg", "--compare-versions", old, "lt", new], check=True)
    machine = boot(0)
    install_package(machine, released_package)
    start_services(machine)
    assert running_versions(machine) == {old}
    return machine


def test_the_package_trains_the_example_in_a_bare_root(package, with_weir, tmp_path):
    assert "cuda" not in subprocess.check_output(["dpkg-deb", "-f", package, "Depends"], text=True)
    script = f"ldconfig -p | grep -i cuda && exit 1; cd /root; weir run {EXAMPLE} --json >summary"
    layer = add_layer(with_weir, tmp_path, script)[-1]
    assert json.loads((layer / "root/summary").read_text())["test_accuracy"] > 0.88


def test_the_deploy_guide_trains_a_model_on_three_machines(boot, network, package, tmp_path):
    machines = list(map(boot, range(3)))
    doc_commands.write_fake_ssh(
        tmp_path / "tools", {each.host.address: each.login for each in machines}
    )
    (tmp_path / "build.sh").symlink_to("/bin/true")  # the fixture has made the package
    for name, place in (("build", BIN.parent), ("examples", ROOT / "examples")):
        (tmp_path / name).symlink_to(place)
    (tmp_path / "dist").symlink_to(package.parent)
    install, start, fetch = doc_commands.code_blocks("docs/deploy.md", "sh")

    def follow(commands):
        return doc_commands.run(commands, tmp_path, [tmp_path / "tools"], network[3].prefix)

    follow(install)
    assert "fashion" in follow(start).rpartition("journalctl")[2]
    assert "Weir report" in network[3].get("http://10.0.0.1:9470/")
    units = [f"weir-fashion-{daemon}" for daemon in ("shard-0", "worker", "worker")]
    for machine, unit in zip(machines, units, strict=True):
        assert machine.run(f"systemd-analyze verify {unit}.service 2>&1") == ""
    for machine, unit in zip(machines, units, strict=True):
        machine.run(f"while systemctl -q is-active {unit}; do sleep 1; done")
        assert state(machine, unit, "Result", "NRestarts") == ["success", "0"]
    follow(fetch)
    summary = json.loads((tmp_path / "output/summary.json").read_text())
    assert summary["test_accuracy"] > 0.88
    assert sorted(worker["host"] for worker in summary["workers"]) == ["vm1", "vm2"]


def test_services_restart_after_a_signal_but_not_after_a_stop_or_an_invalid_job(boot):
    machine = boot(0)
    start_services(machine)
    assert machine.run("ps -C weir -o user=").split() == ["weir", "weir"]
    restart_each_service(machine)
    stop_job(machine)
    machine.run(f"echo 'no: such key' >>/etc/weir-fashion/job.yaml; systemctl start {WORKER}")
    wait_for(lambda: state(machine, WORKER, "SubState", "ExecMainStatus") == ["failed", "2"])


def test_a_worker_that_has_missed_the_end_of_its_job_stops_for_good(boot):
    machine = boot(0)
    machine.run(
        f"weir deploy {EXAMPLE} --target systemd -o d {LOCAL} --set cluster.start_timeout=1s"
    )
    machine.run("d/worker/install.sh")
    wait_for(lambda: state(machine, WORKER, "ActiveState") == ["failed"], 200)
    assert state(machine, WORKER, "NRestarts") == ["10"]


def test_a_gpu_worker_waits_for_the_driver_and_has_its_device_files_made_by_root(boot):
    machine = boot(0)
    machine.run(f"weir deploy {EXAMPLE} --target systemd -o d {LOCAL} --gpu; d/worker/install.sh")
    wait_for(lambda: state(machine, WORKER, "SubState") == ["start-pre"])
    for name, script in (("nvidia-modprobe", "id -u >/run/made-by"), ("nvidia-smi", "true")):
        machine.run(f"echo '{script}' >{name}; install {name} /usr/bin")
    wait_for(lambda: state(machine, WORKER, "ExecMainPID") != ["0"])
    assert machine.run("cat /run/made-by") == "0"


@may_build_the_release
def test_an_upgrade_restarts_nothing_and_the_job_survives_restarts_into_the_new_version(
    released_machine, released_package, package
):
    machine = released_machine
    install_package(machine, package)
    await_steps(machine, await_steps(machine) + 20)
    assert running_versions(machine) == {version_of(released_package)}
    restart_each_service(machine)
    assert running_versions(machine) == {version_of(package)}
    assert [len(events(machine, kind)) for kind in ("start", "recovery", "resume")] == [1, 1, 0]


@may_build_the_release
def test_a_checkpoint_from_before_an_upgrade_resumes_after_it(released_machine, package):
    machine = released_machine
    stopped = stop_job(machine)
    assert stopped["checkpoint_samples"] == stopped["samples"] > 0
    install_package(machine, package)
    machine.run(f"systemctl start {SHARD} {WORKER}")
    await_steps(machine, stopped["steps"] + 20)
    assert running_versions(machine) == {version_of(package)}
    assert [event["samples"] for event in events(machine, "resume")] == [stopped["samples"]]


def test_systemd_passes_a_scripts_arguments_on_unchanged(boot):
    machine = boot(0)
    words = ["a b", "it's", '"', "$HOME", "${HOME}", "%h", "\\n", "x\ny", "é", ";", ""]
    (machine.root / "root/words").write_text("".join(word + "\0" for word in words))
    script = """bash -c 'printf "%s\\0" "$@" >words' script"""
    machine.run(
        "echo 'name: odd' >job.yaml; xargs -0 -a words weir deploy job.yaml --target systemd -o d "
        f"""--set 'cluster.servers=["127.0.0.1:7070"]' --workdir "/srv/it's 100% é" -- {script}; """
        "d/worker/install.sh"
    )
    seen = machine.root / "srv/it's 100% é/words"
    wait_for(lambda: seen.exists() and seen.read_text())
    assert seen.read_text().split("\0")[:-1] == words


def test_cloud_init_accepts_the_user_data_and_starts_the_job(boot):
    shard, worker = boot(0), boot(1)
    shard.run(
        f"weir deploy {EXAMPLE} --target cloud-init -o d --prepare 'touch /prepared' "
        """--set 'cluster={servers: ["10.0.0.1:7070"], workers: 1}' --set training.epochs=1000"""
    )
    for machine, daemon in ((shard, "shard-0"), (worker, "worker")):
        (seed := machine.root / "var/lib/cloud/seed/nocloud").mkdir(parents=True)
        (seed / "meta-data").write_text("instance-id: test")
        shutil.copy(shard.root / f"root/d/{daemon}.yaml", seed / "user-data")
        assert "Valid" in machine.run("cloud-init schema -c /var/lib/cloud/seed/nocloud/user-data")
        machine.run("cloud-init init; cloud-init modules -m config; cloud-init modules -m final")
    await_steps(shard)
    assert (worker.root / "prepared").exists()
