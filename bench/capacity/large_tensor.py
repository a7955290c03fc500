"""Times the start, checkpoint, join, recovery and export of a model with one 2.2 GB tensor.

The job has default settings. It needs 18 GB of memory and 20 GB of disk.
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

    def end_stage(stage: str) -> None:
        nonlocal start
        print(f"| {stage} | {time.monotonic() - start:.1f} s |", flush=True)
        start = time.monotonic()

    def start_worker() -> subprocess.Popen[bytes]:
        servers = f"cluster.servers={json.dumps(cluster.settings['cluster.servers'])}"
        words = [str(BIN / "bare_client"), str(job), str(INPUTS), servers]
        process = stack.enter_context(subprocess.Popen(words, stdout=subprocess.PIPE))
        stack.callback(process.kill)
        return process

    def await_steps_beyond(steps: int) -> int:
        return int(cluster.await_status(lambda status: status["steps"] > steps, 600)["steps"])

    print("| Stage | Time |\n|---|---|")
    cluster.start("shard 0")
    first = start_worker()
    await_steps_beyond(3)
    end_stage("Start and four steps")
    first.terminate()
    steps = cluster.await_status(lambda status: "checkpoint_samples" in status, 600)["steps"]
    end_stage("The worker leaves; checkpoint")
    second = start_worker()
    steps = await_steps_beyond(steps + 1)
    end_stage("Another joins; two steps")
    cluster.kill_and_restart("shard 0")
    await_steps_beyond(steps + 2)
    end_stage("The shard is killed and recovers")
    cluster.ask("export", "-o", "running").check_returncode()
    end_stage("Export while it trains")
    cluster.ask("stop").check_returncode()
    cluster.finish()
    end_stage("Stop: checkpoint and model")
    cluster.ask("export", "-o", "stopped").check_returncode()
    end_stage("Export from the checkpoint")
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
