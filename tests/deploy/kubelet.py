"""Makes a simulated machine into a Kubernetes node that runs real containers."""

import json
import shutil
import subprocess

from control_plane import CONFIG, TOOLS

from conftest import add_layer
from tests.harness.paths import ROOT
from tests.harness.processes import wait_for

IMAGE = "localhost/weir:test"
PAUSE_IMAGE = "localhost/pause:test"

# No registry is used. The minimal Debian root stands in for the Dockerfile's base image, and the
# package that has already been made stands in for its first stage.
BUILD_IMAGES = f"""
apt-get install -y --no-install-recommends \\
  buildah containerd containernetworking-plugins dnsmasq-base iproute2 iptables nftables runc
cd /root
mount --mkdir -t tmpfs tmpfs /var/lib/containers
export BUILDAH_ISOLATION=chroot
base=$(buildah from scratch)
buildah add "$base" base.tar /
buildah config --env PATH=/usr/sbin:/usr/bin "$base"
buildah commit --rm "$base" docker.io/library/debian:12-slim
mkdir -p built/source/dist && cp weir_*.deb built/source/dist
sed '/ AS build$/,/^$/d' Dockerfile >second-stage
buildah build --pull-never --build-context build=built -f second-stage -t {IMAGE} built
pause=$(buildah from --pull-never docker.io/library/debian:12-slim)
buildah config --entrypoint '["sleep", "infinity"]' --stop-signal SIGKILL "$pause"
buildah commit --rm "$pause" {PAUSE_IMAGE}
buildah push {IMAGE} docker-archive:weir.tar:{IMAGE}
buildah push {PAUSE_IMAGE} docker-archive:pause.tar:{PAUSE_IMAGE}
rm base.tar
"""

# The machine may have no cgroup controllers, and may not change the kernel's global settings. The
# kubelet and containerd therefore get the settings that they have when they run without root.
CONTAINERD = f"""
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{PAUSE_IMAGE}"
disable_apparmor = true
disable_cgroup = true
restrict_oom_score_adj = true
cni.bin_dir = "/usr/lib/cni"
"""
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "resolvConf": "",
    "clusterDomain": "cluster.local",
}
POD_NETWORK = {
    "cniVersion": "0.4.0",
    "name": "pods",
    "type": "bridge",
    "isDefaultGateway": True,
    "hairpinMode": True,
    "ipam": {"type": "host-local", "subnet": "10.244.0.0/24"},
}
# The settings in /proc/sys/net belong to the machine's own network namespace. The global ones
# stay read-only, and the kubelet is shown plain files with the values that it wants.
START = """
mount --bind /proc/sys/net /proc/sys/net && mount -o remount,bind,rw /proc/sys/net
for folder in containerd kubelet; do mount --mkdir -t tmpfs tmpfs /var/lib/$folder; done
pretend() { echo "$2" >"${1##*/}" && mount --bind "${1##*/}" "/proc/sys/$1"; }
pretend vm/overcommit_memory 1; pretend vm/panic_on_oom 0
pretend kernel/panic 10; pretend kernel/panic_on_oops 1
mount --make-rshared / && ln -s null /dev/kmsg
systemd-run -u runtime -p Delegate=yes containerd
for image in weir pause; do ctr -n k8s.io images import $image.tar; done
systemd-run -u kubelet /root/kubelet --kubeconfig=/root/config --config=/root/kubelet.json
systemd-run -u proxy /root/kube-proxy --kubeconfig=/root/config --proxy-mode=nftables \\
  --conntrack-max-per-core=0 --oom-score-adj=0
mkdir names
systemd-run -u dns dnsmasq --keep-in-foreground --no-resolv --local=/local/ --hostsdir=/root/names
"""


def add_runtime(layers, folder):
    """Adds a layer with a container runtime, and with the image that the Dockerfile describes."""
    (home := folder / "layer/root").mkdir(parents=True)
    subprocess.run(["tar", "-C", layers[0], "-cf", home / "base.tar", "."], check=True)
    shutil.copy(ROOT / "Dockerfile", home)
    return add_layer(layers, folder, BUILD_IMAGES)


def start_node(machine, plane):
    """Starts containerd, the kubelet, kube-proxy and a name server on the control plane's host."""
    files = {
        "etc/containerd/config.toml": CONTAINERD,
        "etc/cni/net.d/pods.conf": json.dumps(POD_NETWORK),
        "root/config": CONFIG,
        "root/kubelet.json": json.dumps(KUBELET | {"clusterDNS": [machine.host.address]}),
    }
    for name, text in files.items():
        (machine.root / name).parent.mkdir(parents=True, exist_ok=True)
        (machine.root / name).write_text(text)
    for program in ("kubelet", "kube-proxy"):
        shutil.copy(TOOLS / program, machine.root / "root")
    machine.run(START)
    wait_for(lambda: plane.get("nodes"), 120)
    plane.must("wait", "node", "--all", "--for=condition=Ready", "--timeout=50s")


def publish_services(machine, plane):
    """Gives the name server the services' addresses, as a cluster's DNS would."""
    lines = [
        "{spec[clusterIP]} {metadata[name]}.default.svc.cluster.local\n".format_map(service)
        for service in plane.get("services")
    ]
    (machine.root / "root/names/services").write_text("".join(lines))
