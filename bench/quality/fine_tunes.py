"""Runs the Trainer and Lightning examples on two workers, with DDP and with Weir's defaults."""

import argparse
import re
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.support.rerun import worker_environment
from tests.harness.cluster import Cluster
from tests.harness.paths import ROOT
from tests.harness.torchrun import TORCHRUN

EXAMPLES = ROOT / "examples" / "pytorch"
ONE_THREAD = ["env", "OMP_NUM_THREADS=1"]
SECONDS = 4 * 3600

# Scores the saved adapter as a user would load it. The arguments are the examples and the text.
# The Trainer divides by all the tokens of a row, including the first, which is not predicted.
RELOAD = """
import pathlib, sys, torch, peft, transformers
sys.path.append(sys.argv[1])
from trainer_lora import load_rows
name = "distilbert/distilgpt2"
base = transformers.AutoModelForCausalLM.from_pretrained(name)
model = peft.PeftModel.from_pretrained(base, "runs/lora").eval()
rows = torch.stack([each["labels"] for each in load_rows(name, pathlib.Path(sys.argv[2]))[1]])
with torch.no_grad():
    losses = [model(x, labels=x, num_items_in_batch=x.numel()).loss for x in rows.split(8)]
print("held-out loss", torch.stack(losses).mean().item())
"""
# Runs a script, and then prints the peak of its resident memory.
MEASURED = """
import resource, runpy, sys
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
print("peak", 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss)
"""


def score_in(output: str) -> float:
    (score,) = re.findall(r"(?:held-out loss|test accuracy) ([\d.]+)", output)
    return float(score)


def output_of(words: list[str], folder: str | Path) -> str:
    done = subprocess.run(
        words, cwd=folder, env=worker_environment(), capture_output=True, text=True, timeout=SECONDS
    )
    if done.returncode != 0:
        raise RuntimeError(done.stderr)
    return done.stdout


def with_weir(script: list[str], compression: str, text: Path | None) -> float:
    """Returns the score, and prints the traffic and the peak memory of each process."""
    with tempfile.TemporaryDirectory() as name:
        job = Path(name, "job.yaml")
        job.write_text(f"compression: {compression}\n")
        with Cluster(job, Path(name), 1, 2, {}) as cluster:
            del cluster.settings["training.threads"]
            shard = cluster.start("shard 0")
            command = ["--", *ONE_THREAD, sys.executable, *script]
            workers = [cluster.start(worker, *command) for worker in cluster.workers]
            for process in [*workers, shard]:
                process.succeed(SECONDS)
            summary = cluster.finish()
            score = score_in("".join(worker.log for worker in workers))
        peaks = ", ".join(f"{worker.peak_bytes / 1e6:,.0f}" for worker in workers)
        print(
            f"Weir: {score}; {summary['steps']} steps in {summary['train_seconds']:.0f} s, "
            f"{summary['push_ratio']:.1f} times less pushed than dense; peak MB of the workers "
            f"{peaks}, of the shard {shard.peak_bytes / 1e6:.0f}",
            flush=True,
        )
        if text:
            reloaded = output_of([sys.executable, "-c", RELOAD, str(EXAMPLES), str(text)], name)
            print(f"PeftModel.from_pretrained: {score_in(reloaded):.4f}", flush=True)
    return score


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["lora", "resnet"])
    parser.add_argument("text", type=Path, nargs="?", help="for lora")
    parser.add_argument("--seeds", type=int, nargs="+", default=[0])
    parser.add_argument("--compression", default="{}", help="the value of that job key")
    parser.add_argument("--only", choices=["ddp", "weir", "alone"], help="runs one side")
    arguments = parser.parse_args()
    if (arguments.task == "lora") != (arguments.text is not None):
        parser.error("lora needs a text, and resnet takes none")
    text = arguments.text and arguments.text.resolve()
    example = [EXAMPLES / "trainer_lora.py", text] if text else [EXAMPLES / "lightning_resnet.py"]
    scores: dict[str, list[float]] = {"ddp": [], "weir": []}
    for seed in arguments.seeds:
        script = [*map(str, example), f"--seed={seed}"]
        if arguments.only in (None, "weir"):
            scores["weir"].append(with_weir(script, arguments.compression, text))
        if arguments.only in (None, "ddp"):
            with tempfile.TemporaryDirectory() as folder:
                scores["ddp"].append(score_in(output_of([*TORCHRUN, *script], folder)))
            print(f"DDP: {scores['ddp'][-1]}", flush=True)
    if text and arguments.only in (None, "alone"):
        with tempfile.TemporaryDirectory() as folder:
            alone = output_of([*ONE_THREAD, sys.executable, "-c", MEASURED, *script], folder)
        print(f"peak MB of the script without Weir: {int(alone.split('peak ')[1]) / 1e6:,.0f}")
    for side, each in scores.items():
        if each:
            print(f"mean of {side}: {statistics.mean(each):.4f}")


if __name__ == "__main__":
    main()
