"""A real Kubernetes control plane, and stand-ins for nodes that run no containers."""

import json
import subprocess
import threading
import time
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from conftest import CACHE
from tests.harness.processes import wait_for

TOOLS = CACHE / "kubernetes/bin"
API_SERVER = [
    "kube-apiserver",
    "--etcd-servers=http://127.0.0.1:2379",
    "--cert-dir=.",
    "--kubelet-preferred-address-types=InternalIP",
    "--service-account-key-file=key",
    "--service-account-signing-key-file=key",
    "--service-account-issuer=test",
    "--token-auth-file=tokens",
    "--advertise-address=10.0.0.1",
    "--service-cluster-ip-range=10.96.0.0/24",
]
CONTROLLERS = [
    [program, "--kubeconfig=config", "--leader-elect=false"]
    for program in ("kube-controller-manager", "kube-scheduler")
]
CONFIG = """
current-context: test
contexts: [{name: test, context: {cluster: test, user: admin}}]
clusters:
  - {name: test, cluster: {server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true}}
users: [{name: admin, user: {token: secret}}]
"""


class ControlPlane:
    def __init__(self, inside):
        self._inside = inside

    def kubectl(self, *words, text=None, seconds=60):
        words = [*self._inside, "kubectl", "--kubeconfig=config", *words]
        return subprocess.run(words, input=text, capture_output=True, text=True, timeout=seconds)

    def must(self, *words, **options):
        done = self.kubectl(*words, **options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def get(self, kind, *words):
        return json.loads(self.must("get", kind, "-o", "json", *words))["items"]

    def apply(self, items):
        text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.must("apply", "-f", "-", text=text)

    def set_status(self, kind, name, status):
        patch = json.dumps({"status": status})
        return self.kubectl("patch", kind, name, "--subresource=status", "-p", patch)


@contextmanager
def control_plane(host, folder):
    """Starts etcd, the API server, the controller manager and the scheduler on `host`."""
    if not (TOOLS / "kubelet").exists():
        packages = ["kubernetes-server", "kubernetes-node", "kubernetes-client", "etcd"]
        words = ["micromamba", "create", "-y", "-p", TOOLS.parent, "-c", "conda-forge", *packages]
        subprocess.run(words, check=True)
    subprocess.run(["openssl", "genrsa", "-out", folder / "key"], check=True)
    (folder / "tokens").write_text("secret,admin,1,system:masters\n")
    (folder / "config").write_text(CONFIG)
    inside = [*host.prefix, "env", "-i", "-C", folder, f"PATH={TOOLS}", f"HOME={folder}"]
    plane = ControlPlane(inside)
    with ExitStack() as stack:
        log = stack.enter_context((folder / "control-plane.log").open("w"))

        def start(words):
            stack.callback(
                stack.enter_context(subprocess.Popen([*inside, *words], stderr=log)).kill
            )

        start(["etcd"])
        start(API_SERVER)
        wait_for(lambda: plane.kubectl("get", "--raw=/readyz").returncode == 0, 120)
        for words in CONTROLLERS:
            start(words)
        yield plane


class Nodes:
    """Does what kubelets do for the API server: keeps nodes alive and reports on their pods."""

    def __init__(self, plane, count):
        self.alive = {f"node{i}" for i in range(count)}
        self._plane = plane
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._run)
        plane.apply(
            [{"apiVersion": "v1", "kind": "Node", "metadata": {"name": n}} for n in self.alive]
        )
        room = {"cpu": "64", "memory": "64Gi", "pods": "100"}
        ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": self._now()}
        for name in self.alive:
            plane.set_status("node", name, {"allocatable": room, "conditions": [ready]})

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *_):
        self._done.set()
        self._thread.join()

    @staticmethod
    def _now():
        return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")

    def _run(self):
        while not self._done.wait(3):
            leases = [
                {
                    "apiVersion": "coordination.k8s.io/v1",
                    "kind": "Lease",
                    "metadata": {"name": name, "namespace": "kube-node-lease"},
                    "spec": {"holderIdentity": name, "renewTime": self._now()},
                }
                for name in set(self.alive)
            ]
            self._plane.apply(leases)
            for pod in self._plane.get("pods", "--field-selector=status.phase=Pending"):
                if pod["spec"].get("nodeName") in self.alive:
                    self._plane.set_status("pod", pod["metadata"]["name"], {"phase": "Running"})

    def running(self, daemon):
        """Returns the node of each pod of this daemon that runs on a live node."""
        time.sleep(0.5)  # callers poll, and kubectl takes much CPU time
        pods = self._plane.get(
            "pods", f"-ldaemon={daemon}", "--field-selector=status.phase=Running"
        )
        nodes = {pod["metadata"]["name"]: pod["spec"]["nodeName"] for pod in pods}
        return {pod: node for pod, node in nodes.items() if node in self.alive}

    def end(self, pod, exit_status):
        state = {"terminated": {"exitCode": exit_status, "finishedAt": self._now()}}
        container = {"name": "weir", "image": "", "imageID": "", "ready": False, "restartCount": 0}
        status = {
            "phase": "Failed" if exit_status else "Succeeded",
            "containerStatuses": [{**container, "state": state}],
        }
        done = self._plane.set_status("pod", pod, status)
        assert done.returncode == 0, done.stderr
