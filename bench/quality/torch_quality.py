"""Compares held-out loss on Weir and on DDP, with the same initial weights and batches."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from bench.support.rerun import worker_environment
from tests.harness.paths import ROOT, WEIR

# Each task has its workers, batch size, warm-up steps and default number of steps.
TASKS = {"transformer": (4, 4, 50, 1500), "gpt2": (2, 1, 10, 100)}
# Adam's beta1 in each DDP scheme. Weir is given 0.9 and caps it at 0.5 when it compresses by
# threshold. The cap alone changes the loss, so a fair comparison needs DDP at both values.
DDP_BETA1 = {"ddp": 0.9, "ddp-beta1-0.5": 0.5}


def work(arguments: argparse.Namespace) -> None:
    """Trains as one worker. Rank 0 writes the held-out loss to the file `loss`."""
    import torch

    import weir.torch

    sys.path.append(str(ROOT / "examples" / "pytorch"))
    _, batch_size, warmup, _ = TASKS[arguments.task]
    beta1 = DDP_BETA1.get(arguments.worker, DDP_BETA1["ddp"])
    torch.manual_seed(arguments.seed)
    model: Any
    evaluate: Any
    inner: torch.optim.Optimizer
    if arguments.task == "transformer":
        import char_transformer

        train, held_out, symbols = char_transformer.load(arguments.text)
        model, evaluate = char_transformer.Transformer(symbols), char_transformer.evaluate
        inner = torch.optim.Adam(model.parameters(), lr=3e-3, betas=(beta1, 0.99))
    else:
        import finetune_gpt2

        model, train, held_out = finetune_gpt2.load("distilbert/distilgpt2", arguments.text)
        held_out, evaluate = held_out[:: max(len(held_out) // 64, 1)], finetune_gpt2.evaluate
        inner = torch.optim.AdamW(model.train().parameters(), 1e-4, (beta1, 0.999), fused=True)

    optimizer: torch.optim.Optimizer = inner
    forward = model
    if arguments.worker in DDP_BETA1:
        torch.distributed.init_process_group(
            "gloo",
            f"file://{Path.cwd()}/store",
            rank=int(os.environ["LOCAL_RANK"]),
            world_size=TASKS[arguments.task][0],
        )
        forward = torch.nn.parallel.DistributedDataParallel(model, gradient_as_bucket_view=True)
    else:
        optimizer = weir.torch.DistributedOptimizer(inner, model)
    rank = int(os.environ["LOCAL_RANK"])
    torch.manual_seed(1000 * arguments.seed + rank + 1)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: min((step + 1) / warmup, 1 - step / arguments.steps)
    )
    for rows in torch.randint(len(train), (arguments.steps, batch_size)):
        optimizer.zero_grad()
        if arguments.task == "transformer":
            forward(train[rows]).backward()
        else:
            forward(train[rows], labels=train[rows]).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        schedule.step()
    if isinstance(optimizer, weir.torch.DistributedOptimizer):
        optimizer.close()
    else:
        torch.distributed.destroy_process_group()
    if rank == 0:
        Path("loss").write_text(str(evaluate(model, held_out)))


def train(arguments: argparse.Namespace, scheme: str, seed: int) -> float:
    """Starts the workers of one scheme, and returns the held-out loss."""
    workers = TASKS[arguments.task][0]
    script = [sys.executable, "-m", __spec__.name, arguments.task]
    script += [str(arguments.text.resolve()), f"--steps={arguments.steps}", f"--seed={seed}"]
    base = worker_environment() | {"GLOO_SOCKET_IFNAME": "lo"}
    if scheme in DDP_BETA1:
        script.append(f"--worker={scheme}")
        launches = [(script, {"LOCAL_RANK": str(k)}) for k in range(workers)]
    else:
        job = [
            WEIR,
            "run",
            "job.yaml",
            f"--set=cluster.workers={workers}",
            f"--set=compression={scheme}",
        ]
        launches = [([*job, "--", *script, "--worker=weir"], {})]
    with tempfile.TemporaryDirectory() as name, tempfile.TemporaryFile("w+") as log:
        Path(name, "job.yaml").write_text("name: quality\n")
        processes = [
            subprocess.Popen(words, cwd=name, env=base | extra, stdout=log, stderr=log)
            for words, extra in launches
        ]
        try:
            if any(process.wait(4 * 3600) for process in processes):
                log.seek(0)
                raise RuntimeError(log.read())
        finally:
            for process in processes:
                process.kill()
        return float(Path(name, "loss").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("text", type=Path)
    parser.add_argument(
        "schemes",
        nargs="*",
        default=[*DDP_BETA1, "{}"],
        help=f"{', '.join(DDP_BETA1)}, or the value of a job's `compression` key, such as {{}}",
    )
    parser.add_argument("--steps", type=int)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--worker", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    arguments.steps = arguments.steps or TASKS[arguments.task][3]
    if arguments.worker:
        return work(arguments)
    print(f"| Scheme, {arguments.steps:,} steps | Held-out loss (each seed) | Over the first |")
    print("|---|---|---|")
    first = None
    for scheme in arguments.schemes:
        losses = [train(arguments, scheme, arguments.seed + i) for i in range(arguments.seeds)]
        mean = statistics.mean(losses)
        first = first or mean
        each = ", ".join(f"{loss:.4f}" for loss in losses)
        print(f"| {scheme} | {mean:.4f} ({each}) | {mean / first - 1:+.2%} |", flush=True)


if __name__ == "__main__":
    main()
