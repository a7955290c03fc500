"""Fixtures that simulate new Debian machines.

Each machine is an overlay layer on a debootstrap root, and has namespaces of its own.
"""

import os
import shutil
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from tests.harness.namespaces import hosts
from tests.harness.paths import BIN, ROOT, released_bin
from tests.harness.processes import wait_for

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "weir")
CLEAN = ["env", "-i", "PATH=/usr/sbin:/usr/bin", "HOME=/root", "DEBIAN_FRONTEND=noninteractive"]

# This script's arguments are the lower layers, the new layer's folder, and a command to run in the
# new root. There, the kernel's settings are read-only and /dev has no hardware devices.
BOOT = """
root=$2/root
mount -t overlay overlay -o "lowerdir=$1,upperdir=$2/layer,workdir=$2/work" "$root"
mount -t proc proc "$root/proc"
mount --bind -o ro "$root/proc/sys" "$root/proc/sys"
mount -t sysfs -o ro sysfs "$root/sys"
mount -t cgroup2 cgroup2 "$root/sys/fs/cgroup"
mount -t tmpfs -o mode=755 tmpfs "$root/dev"
cp -a /dev/{null,zero,full,random,urandom,fd,stdin,stdout,stderr} "$root/dev"
cd "$root" && mkdir -p old && pivot_root . old && umount -l old
exec "${@:3}"
"""

# This script installs systemd, cloud-init and Slurm without starting their services, and leaves
# only the journal and D-Bus to start at boot. It empties apt's sources, because a booted machine
# has no route to them.
TOOLS = """
printf '#!/bin/sh\nexit 101\n' >/usr/sbin/policy-rc.d && chmod +x /usr/sbin/policy-rc.d
apt-get install -y --no-install-recommends systemd dbus sudo cloud-init slurm-wlm munge procps
rm -r /usr/sbin/policy-rc.d /etc/systemd/system/*.wants /lib/systemd/system-generators
find /lib/systemd/system/*.wants -type l ! -name '*journald*' ! -name 'dbus*' -delete
: >/etc/apt/sources.list
echo 'datasource_list: [NoCloud]
network: {config: disabled}
cloud_init_modules: [write_files]
cloud_config_modules: [runcmd]
cloud_final_modules: [scripts_user]' >/etc/cloud/cloud.cfg.d/99-test.cfg
"""


def pytest_runtest_setup():
    if os.geteuid() != 0:
        pytest.skip("namespaces need root")


def boot_words(layers, folder):
    for part in ("layer", "work", "root"):
        (folder / part).mkdir(exist_ok=True)
    spaces = ["--mount", "--pid", "--uts", "--ipc", "--cgroup", "--kill-child"]
    lower = ":".join(map(str, reversed(layers)))
    return ["unshare", *spaces, "bash", "-ec", BOOT, "boot", lower, folder, *CLEAN]


def add_layer(layers, folder, script):
    """Runs `script` in a new layer, and returns all the layers.

    The script has this machine's network, which apt needs.
    """
    subprocess.run([*boot_words(layers, folder), "bash", "-ec", script], check=True, timeout=1800)
    return [*layers, folder / "layer"]


class Machine:
    def __init__(self, host, init):
        self.host = host
        self.root = Path(f"/proc/{init}/root")
        self.login = ["nsenter", f"--target={init}", "--all", *CLEAN, "env", "-C", "/root"]

    def run(self, script, check=True):
        words = [*self.login, "bash", "-ec", script]
        done = subprocess.run(words, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0 or not check, done.stdout + done.stderr
        return done.stdout.strip()


@contextmanager
def control_group():
    """Creates a cgroup, so that a systemd inside it sees and manages no other process."""
    mounts = map(str.split, Path("/proc/mounts").read_text().splitlines())
    top = next(fields[1] for fields in mounts if fields[2] == "cgroup2")
    own = Path("/proc/self/cgroup").read_text().rpartition("0::")[2].strip()
    group = Path(tempfile.mkdtemp(prefix="weir-", dir=top + own))
    try:
        yield group
    finally:
        (group / "cgroup.kill").write_text("1")
        wait_for(lambda: "populated 0" in (group / "cgroup.events").read_text())
        for folder, _, _ in os.walk(group, topdown=False):
            os.rmdir(folder)


def printed_path(*words):
    return Path(subprocess.check_output(words, text=True).strip())


@pytest.fixture(scope="session")
def package(tmp_path_factory):
    """The .deb of this tree."""
    return printed_path(ROOT / "deploy/package.sh", BIN.parent, tmp_path_factory.mktemp("dist"))


@pytest.fixture(scope="session")
def released_package(tmp_path_factory):
    """The .deb of the last release, which is built first if the cache does not have it."""
    build = released_bin().parent
    output = tmp_path_factory.mktemp("released")
    return printed_path(build.parent / "deploy/package.sh", build, output)


@pytest.fixture(scope="session")
def bare():
    """The layers of a minimal Debian 12, which is cached between sessions."""
    root = CACHE / "debian-root"
    if not (root / "complete").exists():
        shutil.rmtree(root, ignore_errors=True)
        subprocess.run(["debootstrap", "--variant=minbase", "bookworm", root], check=True)
        (root / "complete").touch()
    for name in ("resolv.conf", "hosts"):
        shutil.copy(f"/etc/{name}", root / "etc")
    return [root]


@pytest.fixture(scope="session")
def with_weir(bare, package, tmp_path_factory):
    folder = tmp_path_factory.mktemp("weir")
    (folder / "layer/root").mkdir(parents=True)
    shutil.copy(package, folder / "layer/root")
    install = "apt-get install -y --no-install-recommends /root/weir_*.deb dataset-fashion-mnist"
    return add_layer(bare, folder, f"apt-get update; {install}")


@pytest.fixture(scope="session")
def with_tools(with_weir, tmp_path_factory):
    return add_layer(with_weir, tmp_path_factory.mktemp("tools"), TOOLS)


@pytest.fixture
def network():
    with hosts(4, single_segments=False, subnet="10.0.0") as made:
        yield made


@pytest.fixture
def layers(with_tools):
    """What `boot` starts. A test module can replace this fixture."""
    return with_tools


@pytest.fixture
def boot(layers, network, tmp_path):
    """A function that starts systemd on a host of `network` and returns the Machine."""
    with ExitStack() as stack:

        def start(index):
            folder = Path(tempfile.mkdtemp(dir=tmp_path))
            group = stack.enter_context(control_group())
            enter = ["sh", "-c", 'echo $$ >"$0/cgroup.procs" && exec "$@"', group]
            init = ["container=test", "/lib/systemd/systemd", "--unit=basic.target"]
            words = [*enter, *network[index].prefix, *boot_words(layers, folder), *init]
            process = stack.enter_context(subprocess.Popen(words))
            stack.callback(process.kill)
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children")

            def first_process():
                for pid in children.read_text().split():
                    if Path(f"/proc/{pid}/root/run/systemd/private").exists():
                        return pid

            machine = Machine(network[index], wait_for(first_process))
            wait_for(lambda: machine.run("systemctl is-active basic.target", False) == "active")
            machine.run(f"hostname vm{index}; echo {machine.host.address} vm{index} >>/etc/hosts")
            return machine

        yield start
