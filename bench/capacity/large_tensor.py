"""One 2.2 GB tensor through start, checkpoint, join, recovery and export, on default settings.

Needs 18 GB of memory and 20 GB of disk.
"""

import filecmp
import json
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from tests.harness.cluster import Cluster
from tests.harness.paths import BIN

INPUTS = 33_000
JOB = "model: {layers: [dense: {units: 16700}]}\ndata: {train: {inputs: none, labels: none}}\n"


def run(cluster: Cluster, job: Path, stack: ExitStack) -> None:
    start = time.monotonic()

    def passed(stage: str) -> None:
        nonlocal start
        print(f"| {stage} | {time.monotonic() - start:.1f} s |", flush=True)
        start = time.monotonic()

    def client() -> subprocess.Popen[bytes]:
        servers = f"cluster.servers={json.dumps(cluster.settings['cluster.servers'])}"
        words = [str(BIN / "bare_client"), str(job), str(INPUTS), servers]
        process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE))
        stack.callback(process.kill)
        return process

    def beyond(steps: int) -> int:
        return int(cluster.await_status(lambda status: status["steps"] > steps, 600)["steps"])

    print("| Stage | Time |\n|---|---|")
    cluster.start("shard 0")
    first = client()
    beyond(3)
    passed("Start and four steps")
    first.terminate()
    steps = cluster.await_status(lambda status: "checkpoint_samples" in status, 600)["steps"]
    passed("The worker leaves; checkpoint")
    second = client()
    steps = beyond(steps + 1)
    passed("Another joins; two steps")
    cluster.kill_and_restart("shard 0")
    beyond(steps + 2)
    passed("The shard is killed and recovers")
    cluster.ask("export", "-o", "running").check_returncode()
    passed("Export while it trains")
    cluster.ask("stop").check_returncode()
    cluster.finish()
    passed("Stop: checkpoint and model")
    cluster.ask("export", "-o", "stopped").check_returncode()
    passed("Export from the checkpoint")
    model = cluster.folder / "out" / "model.safetensors"
    same = filecmp.cmp(model, cluster.folder / "stopped", shallow=False)
    print(f"{model.stat().st_size:,} bytes; export and model are {'equal' if same else 'UNEQUAL'}")
    print(f"the joiner's {second.communicate(timeout=60)[0].decode().strip()}")


def main() -> None:
    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        job = Path(name) / "job.yaml"
        job.write_text(JOB)
        run(stack.enter_context(Cluster(job, Path(name), 1, 1, {})), job, stack)


if __name__ == "__main__":
    main()
