"""The files that `weir deploy` writes. The tests in tests/deploy run them on real schedulers."""

import base64
import json
import os
import re
import subprocess

import pytest
import yaml

from tests.harness.paths import BIN, ROOT

SERVERS = {"cluster.servers": ["10.0.0.1:7070", "10.0.0.2:7070"]}
TARGETS = ["systemd", "cloud-init", "kubernetes", "slurm"]
SPECIAL_WORDS = [
    "a b",
    "it's",
    '"',
    "$(touch owned)",
    "`touch owned`",
    "%h",
    "\\",
    "x\ny",
    "é: #",
    "@NAME@",
]


def deploy(project, target, *words, settings=None, script=()):
    sets = [
        f"--set={key}={json.dumps(value)}" for key, value in (SERVERS | (settings or {})).items()
    ]
    command = ["--", *script] if script else []
    done = project.weir(
        "deploy", "job.yaml", "--target", target, "-o", "d", *sets, *words, *command
    )
    assert done.returncode == 0, done.stderr
    return project.folder / "d"


def as_script_job(project):
    (project.folder / "job.yaml").write_text("cluster: {workers: 2}\n")


@pytest.mark.parametrize("target", TARGETS)
def test_special_characters_leave_every_file_valid_and_every_key_private(project, target):
    name = "".join(word for word in SPECIAL_WORDS if "\n" not in word)
    folder = deploy(project, target, "--workdir=/srv/it's 100% $HOME", settings={"name": name})
    assert yaml.safe_load((folder / "job.yaml").read_text())["name"] == name
    secrets = [(folder / "tls" / f"{stem}.key").read_bytes() for stem in ("server", "worker")]
    for path in filter(os.path.isfile, folder.rglob("*")):
        text = path.read_bytes()
        if any(key in text or base64.b64encode(key) in text for key in secrets):
            assert path.stat().st_mode & 0o777 == 0o600, path
        assert path == folder / "tls/ca.key" or (folder / "tls/ca.key").read_bytes() not in text
        if path.suffix in (".yaml", ".yml", ".json"):
            assert list(yaml.safe_load_all(text))
        if path.suffix in (".sh", ".sbatch"):
            subprocess.run(["shellcheck", "--exclude=SC2016", path], check=True)


def test_a_machine_gets_only_its_roles_key(project):
    folder = deploy(project, "systemd")
    for daemon, role in (("shard-1", "server"), ("worker", "worker")):
        assert [path.name for path in (folder / daemon).rglob("*.key")] == [f"{role}.key"]


def test_user_data_holds_the_systemd_files(project):
    folder = deploy(project, "systemd")
    expected = {path.name: path.read_bytes() for path in (folder / "worker").rglob("*.*")}
    deploy(project, "cloud-init", "--prepare=echo 'a b' > c")
    assert not (folder / "worker").exists()
    entries = yaml.safe_load((folder / "worker.yaml").read_text())["write_files"]
    found = {each["path"].rpartition("/")[2]: base64.b64decode(each["content"]) for each in entries}
    subprocess.run(["shellcheck", "-"], input=found.pop("first-boot.sh"), check=True)
    assert found == expected


def test_a_scripts_arguments_reach_its_container_unchanged(project):
    as_script_job(project)
    folder = deploy(project, "kubernetes", "--gpu", "--data-claim=shared", script=SPECIAL_WORDS)
    pod = yaml.safe_load((folder / "manifests/workers.yaml").read_text())["spec"]["template"][
        "spec"
    ]
    (container,) = pod["containers"]
    assert [
        word.replace("$$", "$") for word in container["command"][-len(SPECIAL_WORDS) :]
    ] == SPECIAL_WORDS
    assert container["resources"]["limits"] == {"nvidia.com/gpu": 1}
    assert {"name": "data", "mountPath": "/data"} in container["volumeMounts"]


@pytest.mark.parametrize(("status", "starts"), [(0, 1), (2, 1), (1, 2), (75, 2)])
def test_a_slurm_task_passes_arguments_on_and_restarts_after_1_and_75(project, status, starts):
    as_script_job(project)
    program = project.folder / "a 'program'"
    program.write_text(
        f'#!/bin/bash\nprintf "%s\\0" "$@" > words\necho >> starts\n'
        f"(($(wc -l < starts) > 1)) || exit {status}\n"
    )
    program.chmod(0o755)
    folder = deploy(project, "slurm", f"--program={program}", script=SPECIAL_WORDS)
    (folder / "monitoring/targets").mkdir()
    slurm = dict.fromkeys(["SLURM_PROCID", "SLURM_LOCALID", "SLURM_JOB_ID", "SLURMD_NODENAME"], "1")
    environment = {**os.environ, **slurm, "WEIR_SERVERS": ""}
    subprocess.run(
        [folder / "daemon.sh", "worker"], cwd=project.folder, env=environment, timeout=60
    )
    assert (project.folder / "words").read_text().split("\0")[
        -len(SPECIAL_WORDS) - 1 : -1
    ] == SPECIAL_WORDS
    assert len((project.folder / "starts").read_text()) == starts
    assert not (project.folder / "owned").exists()


def test_a_second_call_keeps_the_credentials_and_a_users_files(project):
    folder = deploy(project, "systemd")
    key = (folder / "worker/tls/worker.key").read_bytes()
    (folder / "notes").write_text("mine")
    deploy(project, "systemd", settings={"cluster.servers": ["10.0.0.9:7070"]})
    assert (folder / "worker/tls/worker.key").read_bytes() == key
    assert (folder / "notes").exists()
    assert not (folder / "shard-1").exists()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--target=k8s"], "--target: unknown value 'k8s'"),
        (["--target=systemd"], "cluster.servers: list the shards' addresses"),
        (["--target=systemd", "--partition=a"], "--partition does not apply"),
        (["--target=slurm", "--partition=a\n#SBATCH --x"], "--partition: expected"),
        (["--target=slurm", "--time=1"], "five minutes or more"),
        (["--target=cloud-init", "--package=http://a/b.deb"], "an https URL"),
        (["--target=kubernetes", "--workdir=data"], "a plain absolute path"),
        (["--target=slurm", "--time=0-0:1"], "five minutes or more"),
        (["--target=systemd", "--workdir=/tmp/data"], "a /tmp and a /var/tmp of its own"),
        (
            ["--target=systemd", "--set=cluster.servers=['10.0.0.1:7070']", "--metrics-port=7070"],
            "would also serve metrics",
        ),
        (["--target=systemd", "--set=cluster.servers=['0.0.0.0:1']"], "cannot call"),
        (["--target=slurm", "--set=cluster.exchange=allreduce"], "has no daemons"),
    ],
)
def test_a_wrong_option_is_named_and_nothing_is_written(project, words, message):
    assert message in project.refusal("deploy", "job.yaml", "-o", "d", *words)
    assert not (project.folder / "d").exists()


def test_a_folder_with_other_files_is_left_alone(project):
    def contents():
        return {path: path.is_file() and path.read_bytes() for path in project.folder.rglob("*")}

    before = contents()
    assert "has other files" in project.refusal("deploy", "job.yaml", "--target=slurm", "-o", ".")
    assert contents() == before


def test_an_installed_weir_runs_and_has_bash_completion(project):
    prefix = project.folder / "prefix"
    subprocess.run(["cmake", "--install", BIN.parent, "--prefix", prefix], check=True)

    def shell(script):
        path = f"PATH={prefix}/bin:$PATH; . {prefix}/share/bash-completion/completions/weir; "
        return subprocess.check_output(["bash", "-c", path + script], text=True).strip()

    def complete(line):
        words = f"COMP_WORDS=({line}); COMP_CWORD={line.count(' ')}"
        return shell(words + '; _weir; echo "${COMPREPLY[@]}"').split()

    version = re.search(r"weir VERSION ([\d.]+)", (ROOT / "CMakeLists.txt").read_text())[1]
    assert shell("weir --version") == f"weir {version}"
    assert complete("weir s") == ["server", "status", "stop", "selftest"]
    assert complete("weir deploy job.yaml --o") == ["--output"]
    assert complete("weir deploy --target s") == ["systemd", "slurm"]


def test_keys_stay_out_of_git_and_an_authority_is_not_replaced(project):
    folder = deploy(project, "systemd", "--metrics-port=9000")
    assert "--metrics-port=9300" in next(folder.glob("worker/*.service")).read_text()
    project.json("certs", "job.yaml", "-o", "other")
    assert (folder / ".gitignore").read_text() == "*\n"
    assert (project.folder / "other/.gitignore").read_text() == "*.key\n"
    settings = SERVERS | {"security.dir": "other"}
    words = ["deploy", "job.yaml", "--target=systemd", "-o", "d"]
    authority = (folder / "tls/ca.key").read_bytes()
    assert "an authority of its own" in project.refusal(*words, settings=settings)
    assert (folder / "tls/ca.key").read_bytes() == authority


def test_a_scripts_pod_has_a_home_and_shared_memory_and_is_not_retried_for_ever(project):
    as_script_job(project)
    folder = deploy(project, "kubernetes", script=["python", "train.py"])
    spec = yaml.safe_load((folder / "manifests/workers.yaml").read_text())["spec"]
    assert spec["backoffLimit"] == 6
    (container,) = spec["template"]["spec"]["containers"]
    assert {"HOME", "USER"} <= {each["name"] for each in container["env"]}
    assert "/dev/shm" in [each["mountPath"] for each in container["volumeMounts"]]
    assert yaml.safe_load((folder / "job.yaml").read_text())["cluster"]["start_timeout"] == "1200s"


def test_a_job_with_an_s3_mirror_may_do_without_a_volume(project):
    words = ["deploy", "job.yaml", "--target=kubernetes", "-o", "d", "--volume-size=0"]
    assert "checkpoint.mirror" in project.refusal(*words)
    folder = deploy(project, "kubernetes", words[-1], settings={"checkpoint.mirror": "s3://b/p"})
    assert not any("olumeClaim" in path.read_text() for path in folder.rglob("*.yaml"))


def test_a_gpu_worker_waits_for_its_driver_and_makes_the_device_files_as_root(project):
    unit = next(deploy(project, "systemd", "--gpu").glob("worker/*.service")).read_text()
    command = unit.partition("ExecStartPre=+")[2].partition("\n")[0]
    tools = {
        "nvidia-smi": "echo >> tries; test $(wc -l < tries) = 3",
        "nvidia-modprobe": 'echo "$@" > made',
        "sleep": "",
    }
    for name, body in tools.items():
        (project.folder / name).write_text(f"#!/bin/sh\n{body}\n")
        (project.folder / name).chmod(0o755)
    environment = {"PATH": f"{project.folder}:/usr/bin"}
    subprocess.run(command, shell=True, cwd=project.folder, env=environment, check=True, timeout=60)
    assert (project.folder / "made").read_text() == "-u -c=0\n"
