"""Times a GPT-2-sized PyTorch step with and without Weir, against real shards on this machine.

A plain copy of the model alternates with one on Weir in the same process. The tokens are random,
with Zipf's distribution.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path
from typing import Any

import torch
from torch import nn

import weir.torch

VOCABULARY = 50257
STEPS_PER_TURN = 5


class Block(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(width)
        self.query_key_value = nn.Linear(width, 3 * width)
        self.mix = nn.Linear(width, width)
        self.feed_forward = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width)
        )

    def forward(self, x: torch.Tensor) -> Any:
        heads = self.query_key_value(self.norm(x)).unflatten(2, (3, -1, 64)).permute(2, 0, 3, 1, 4)
        query, key, value = heads
        attended = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        x = x + self.mix(attended.transpose(1, 2).flatten(2))
        return x + self.feed_forward(x)


class LanguageModel(nn.Module):
    """With a width of 768 and 12 blocks, this has the shapes of GPT-2 small."""

    def __init__(self, width: int, blocks: int) -> None:
        super().__init__()
        self.words = nn.Parameter(0.02 * torch.randn(VOCABULARY, width))
        self.places = nn.Parameter(0.02 * torch.randn(1024, width))
        self.body = nn.Sequential(*(Block(width) for _ in range(blocks)), nn.LayerNorm(width))

    def forward(self, tokens: torch.Tensor) -> torch.Tensor:
        x = nn.functional.embedding(tokens[:, :-1], self.words) + self.places[: tokens.size(1) - 1]
        scores = self.body(x) @ self.words.T
        return nn.functional.cross_entropy(scores.flatten(0, 1), tokens[:, 1:].flatten())


def work(arguments: argparse.Namespace) -> None:
    """Trains in the worker process, and writes the measurements to the file `result`."""
    device = torch.device(arguments.device)
    gpu = device.type == "cuda"
    batch, length = (8, 1024) if gpu else (2, 32)
    with device:
        model = LanguageModel(768, 12) if gpu else LanguageModel(64, 2)
        frequencies = 1 / torch.arange(1, VOCABULARY + 1)
    models = {"plain": copy.deepcopy(model), "weir": model}
    optimizers: dict[str, Any] = {
        name: torch.optim.AdamW(each.parameters(), 3e-4, fused=True)
        for name, each in models.items()
    }
    free = torch.cuda.mem_get_info(device)[0] if gpu else 0
    start = time.perf_counter()
    optimizers["weir"] = weir.torch.DistributedOptimizer(optimizers["weir"], model)
    result: dict[str, Any] = {"join_seconds": time.perf_counter() - start}
    weights = sum(weight.numel() for weight in model.parameters())
    result["bytes"] = (free - torch.cuda.mem_get_info(device)[0]) / weights if gpu else None

    def turn(name: str, precision: str) -> float:
        """Returns the mean time of a few steps, after one that is not timed."""
        start = 0.0
        for step in range(STEPS_PER_TURN + 1):
            tokens = frequencies.multinomial(batch * (length + 1), replacement=True)
            optimizers[name].zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=precision == "bf16"):
                loss = models[name](tokens.view(batch, -1))
            loss.backward()
            optimizers[name].step()
            if step in (0, STEPS_PER_TURN) and gpu:
                torch.cuda.synchronize(device)
            start = start or time.perf_counter()
        return (time.perf_counter() - start) / STEPS_PER_TURN

    for precision in arguments.precisions:
        turns = [[turn(name, precision) for name in models] for _ in range(arguments.turns + 1)]
        result[precision] = turns[1:]
    optimizers["weir"].close()
    Path("result").write_text(json.dumps(result))


def run(ratio: int, mode: str, arguments: argparse.Namespace) -> Any:
    job = {
        "cluster": {"servers": arguments.shards},
        "compression": {"ratio": ratio},
        "consistency": {"mode": mode, **({"staleness": 1} if mode == "ssp" else {})},
    }
    script = [sys.executable, Path(__file__).resolve(), "--worker", *sys.argv[1:]]
    traces = [f"--trace={arguments.traces.resolve()}/{mode}-{ratio}"] if arguments.traces else []
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "job.yaml").write_text(json.dumps(job))
        words = [sys.executable, "-m", "weir", "run", "job.yaml", *traces, "--", *map(str, script)]
        done = subprocess.run(words, cwd=folder, capture_output=True, text=True, timeout=600)
        if done.returncode != 0:
            sys.exit(done.stderr)
        return json.loads(Path(folder, "result").read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", help="cuda, cuda:N, or cpu, which gets a much smaller model")
    parser.add_argument("--turns", type=int, default=3)
    parser.add_argument("--shards", type=int, default=2)
    parser.add_argument("--ratios", type=int, nargs="+", default=[1000, 100])
    parser.add_argument("--modes", nargs="+", default=["sync", "ssp"], help="ssp has staleness 1")
    parser.add_argument("--precisions", nargs="+", default=["float32", "bf16"])
    parser.add_argument("--traces", type=Path, help="a folder for the jobs' traces")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return work(arguments)
    print(f"PyTorch {torch.__version__}, {os.cpu_count()} cores, {arguments.shards} shards")
    print("| Ratio | Mode | Precision | Plain | On Weir | Added (range) | Memory | Start |")
    print("|---|---|---|---|---|---|---|---|")
    for ratio, mode in product(arguments.ratios, arguments.modes):
        result = run(ratio, mode, arguments)
        memory = f"{result['bytes']:.1f} B/weight" if result["bytes"] else "not measured"
        for precision in arguments.precisions:
            turns = result[precision]
            plain, ours = (1e3 * statistics.median(side) for side in zip(*turns, strict=True))
            added = sorted(1e3 * (on_weir - alone) for alone, on_weir in turns)
            print(
                f"| {ratio:,} | {mode} | {precision} | {plain:.1f} ms | {ours:.1f} ms | "
                f"{statistics.median(added):.1f} ms ({added[0]:.1f} to {added[-1]:.1f}) | "
                f"{memory} | {result['join_seconds']:.1f} s |",
                flush=True,
            )


if __name__ == "__main__":
    main()
