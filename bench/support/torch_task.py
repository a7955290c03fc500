"""Rebuilds a built-in job in PyTorch. It supports only what the benchmarks' jobs use."""

import gzip
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from tests.harness.host_runs import Settings


def _read_array(path: Path) -> torch.Tensor:
    if path.suffix == ".npy":
        return torch.from_numpy(np.load(path))
    content = bytearray(gzip.decompress(path.read_bytes()))  # an IDX file of unsigned bytes
    values = torch.frombuffer(content, dtype=torch.uint8, offset=4 + 4 * content[3])
    return values.view(int.from_bytes(content[4:8], "big"), -1).squeeze(1)


class Task:
    """The model, data and optimizer of a job file. `settings` may override its `training` keys."""

    def __init__(self, job: Path, settings: Settings) -> None:
        self.job: dict[str, Any] = yaml.safe_load(job.read_text())
        self.training = self.job["training"] | {
            key.removeprefix("training."): value for key, value in settings.items()
        }
        if (self.training["optimizer"]["type"], self.training["schedule"]["type"]) != (
            "sgd",
            "linear",
        ):
            raise ValueError(f"{job}: the PyTorch runs need SGD and a linear schedule")
        data = self.job["data"]
        arrays = {
            part: [_read_array(job.parent / data[part][key]) for key in ("inputs", "labels")]
            for part in ("train", "test")
            if part in data
        }
        axis = {"global": None, "standard": 0}[data["normalize"]]
        deviation, mean = torch.std_mean(arrays["train"][0].float(), dim=axis)
        self.data = {part: ((x - mean) / deviation, y.long()) for part, (x, y) in arrays.items()}

    def make_model(self) -> torch.nn.Module:
        layers: list[torch.nn.Module] = []
        width = self.data["train"][0].shape[1]
        for layer in self.job["model"]["layers"]:
            layers.append(torch.nn.Linear(width, width := layer["dense"]["units"]))
            if "activation" in layer["dense"]:
                layers.append({"relu": torch.nn.ReLU}[layer["dense"]["activation"]]())
        return torch.nn.Sequential(*layers)

    def make_optimizer(self, model: torch.nn.Module) -> torch.optim.Optimizer:
        spec = self.training["optimizer"]
        return torch.optim.SGD(model.parameters(), spec["lr"], spec["momentum"])

    def steps(self, workers: int) -> int:
        """Returns the job's length in steps, without the short last step of each epoch."""
        rounds = len(self.data["train"][1]) // (workers * self.training["batch_size"])
        return int(self.training.get("steps") or self.training["epochs"] * rounds)

    def rate(self, step: int, steps: int) -> float:
        warmup = self.training["schedule"]["warmup_steps"]
        factor = (step + 1) / warmup if step < warmup else (steps - step) / (steps - warmup)
        return float(self.training["optimizer"]["lr"] * factor)

    def batches(self, seed: int, rank: int, workers: int) -> Iterator[tuple[torch.Tensor, ...]]:
        inputs, labels = self.data["train"]
        size = self.training["batch_size"]
        random = torch.Generator().manual_seed(seed)
        while True:
            order = torch.randperm(len(labels), generator=random)
            whole = order[: len(order) - len(order) % (workers * size)]
            for rows in whole.view(-1, workers, size)[:, rank]:
                yield inputs[rows], labels[rows]

    @torch.no_grad()
    def accuracy(self, model: torch.nn.Module) -> float:
        inputs, labels = self.data["test"]
        guesses = torch.cat([model(rows).argmax(1) for rows in inputs.split(256)])
        return float((guesses == labels).float().mean())
