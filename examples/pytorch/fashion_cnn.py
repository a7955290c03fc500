"""A small convolutional network on Fashion-MNIST.

weir run examples/pytorch/job.yaml -- python examples/pytorch/fashion_cnn.py
"""

import argparse
import gzip
import os
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import weir.torch


def read_idx(path: Path, header: int) -> torch.Tensor:
    return torch.frombuffer(
        bytearray(gzip.decompress(path.read_bytes())[header:]), dtype=torch.uint8
    )


def load(folder: Path, part: str) -> TensorDataset:
    images = read_idx(folder / f"{part}-images-idx3-ubyte.gz", 16).view(-1, 1, 28, 28)
    return TensorDataset(images / 255, read_idx(folder / f"{part}-labels-idx1-ubyte.gz", 8).long())


def make_model() -> nn.Module:
    def stage(before: int, after: int) -> nn.Module:
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2))

    head = nn.Flatten(), nn.Linear(32 * 7 * 7, 128), nn.ReLU(), nn.Linear(128, 10)
    return nn.Sequential(stage(1, 16), stage(16, 32), *head)


@torch.no_grad()
def accuracy(model: nn.Module, data: TensorDataset, device: torch.device) -> float:
    model.eval()
    right = sum(
        int((model(x.to(device)).argmax(1).cpu() == y).sum()) for x, y in DataLoader(data, 500)
    )
    return right / len(data)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small CNN on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    arguments = parser.parse_args()
    gpus, place = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", 0))
    device = torch.device(f"cuda:{place % gpus}" if gpus else "cpu")
    train = load(arguments.data, "train")
    torch.manual_seed(0)
    model = make_model().to(device)

    sgd = torch.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
    optimizer = weir.torch.DistributedOptimizer(sgd, model)
    batches = optimizer.sampler(train, batch_size=64, epochs=arguments.epochs)
    # The rate depends on the job's progress and not on this worker's own steps, so a worker that
    # joins late uses the same rate as the others.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda _: min((optimizer.global_step + 1) / 50, 1 - optimizer.progress)
    )
    for images, labels in DataLoader(train, batch_sampler=batches):
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(images.to(device)), labels.to(device))
        loss.backward()
        optimizer.step()
        schedule.step()
        if optimizer.is_leader and optimizer.global_step % 200 == 0:
            print(f"step {optimizer.global_step}: loss {loss.item():.3f}", flush=True)
    optimizer.close()

    if optimizer.is_leader:
        print(f"test accuracy {accuracy(model, load(arguments.data, 't10k'), device):.2%}")


if __name__ == "__main__":
    main()
