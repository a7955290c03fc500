"""Trains the network of fashion_cnn.py with Accelerate. Needs accelerate.

weir run examples/pytorch/job.yaml -- python examples/pytorch/accelerate_cnn.py

Only the import of Accelerator and its `epochs` belong to Weir. The script also runs with plain
python or torchrun.
"""

import argparse
from pathlib import Path

import torch
from fashion_cnn import load, make_model
from torch.utils.data import DataLoader, Subset

from weir.accelerate import Accelerator


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a small CNN on Fashion-MNIST.")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--samples", type=int, default=60000, help="of the training images")
    parser.add_argument("--save", default="runs/cnn")
    arguments = parser.parse_args()
    accelerator = Accelerator()
    torch.manual_seed(0)
    model = make_model()
    images = Subset(load(arguments.data, "train"), range(arguments.samples))
    train, test = (
        DataLoader(images, 64, shuffle=True),
        DataLoader(load(arguments.data, "t10k"), 500),
    )
    optimizer = torch.optim.AdamW(model.parameters(), lr=2e-3)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, arguments.epochs * len(train))
    model, optimizer, train, test, schedule = accelerator.prepare(
        model, optimizer, train, test, schedule
    )

    for epoch in accelerator.epochs(arguments.epochs):
        model.train()
        for x, y in train:
            accelerator.backward(torch.nn.functional.cross_entropy(model(x), y))
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
        model.eval()
        with torch.no_grad():
            right = [accelerator.gather_for_metrics(model(x).argmax(1) == y) for x, y in test]
        accuracy = torch.cat(right).float().mean().item()
        accelerator.log({"test_accuracy": accuracy})
        accelerator.print(f"epoch {epoch + 1}: test accuracy {accuracy:.4f}")
    accelerator.end_training()
    accelerator.save_model(model, arguments.save)


if __name__ == "__main__":
    main()
