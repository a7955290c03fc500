"""Compares a job on CSV files with the same model in plain PyTorch, seed by seed."""

import argparse
import csv
import gzip
from pathlib import Path
from typing import Any

import torch
import yaml

from tests.harness.processes import report


def read(job: Path, files: dict[str, str]) -> tuple[torch.Tensor, list[str]]:
    path = job.parent / files["inputs"]
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open() as file:
        rows = list(csv.DictReader(file))
    labels = [row.pop(files["label_column"]) for row in rows]
    return torch.tensor([list(map(float, row.values())) for row in rows]), labels


def train_in_pytorch(job: Path, spec: Any, seed: int) -> tuple[int, float]:
    """Returns the number of test rows that are classified correctly, and the test loss."""
    (x, labels), (test_x, test_labels) = (read(job, spec["data"][k]) for k in ("train", "test"))
    classes = sorted(set(labels))
    y, test_y = (torch.tensor(list(map(classes.index, each))) for each in (labels, test_labels))
    mean, deviation = x.mean(0), x.std(0, correction=0)
    x, test_x = ((each - mean) / torch.where(deviation > 0, deviation, 1) for each in (x, test_x))

    torch.manual_seed(seed)
    model, width = torch.nn.Sequential(), x.shape[1]
    for layer in spec["model"]["layers"]:
        model.append(torch.nn.Linear(width, width := layer["dense"]["units"]))
        if layer["dense"].get("activation") == "relu":
            model.append(torch.nn.ReLU())
    training = spec["training"]
    settings = {key: value for key, value in training["optimizer"].items() if key != "type"}
    optimizer = torch.optim.AdamW(model.parameters(), **settings)
    for _ in range(training["epochs"]):
        for rows in torch.randperm(len(x)).split(
            training["batch_size"] * spec["cluster"]["workers"]
        ):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[rows]), y[rows]).backward()
            optimizer.step()
    with torch.no_grad():
        outputs = model(test_x)
    loss = torch.nn.functional.cross_entropy(outputs, test_y)
    return int((outputs.argmax(1) == test_y).sum()), float(loss)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "job", type=Path, help="a job with dense layers, ReLU, AdamW and `normalize: standard`"
    )
    parser.add_argument("--seeds", type=int, default=5)
    arguments = parser.parse_args()
    spec = yaml.safe_load(arguments.job.read_text())
    rows = report("check", arguments.job, {})["test_samples"]
    print(f"| Seed | PyTorch: right of {rows} | Loss | Weir: right | Loss |\n|---|---|---|---|---|")
    for seed in range(arguments.seeds):
        right, loss = train_in_pytorch(arguments.job, spec, seed)
        run = report("run", arguments.job, {"seed": seed})
        own = round(rows * run["test_accuracy"])
        print(f"| {seed} | {right} | {loss:.3f} | {own} | {run['test_loss']:.3f} |", flush=True)


if __name__ == "__main__":
    main()
