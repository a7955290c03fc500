"""Fine-tunes a pretrained ResNet-18 on Fashion-MNIST with Lightning. Needs lightning and timm.

weir run examples/pytorch/job.yaml -- python examples/pytorch/lightning_resnet.py

Only WeirStrategy belongs to Weir. The script also runs with plain python or torchrun.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import lightning
import timm
import torch
from fashion_cnn import load
from lightning.pytorch.callbacks import EarlyStopping
from torch.utils.data import DataLoader, random_split

from weir.lightning import WeirStrategy


class Classifier(lightning.LightningModule):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.net = timm.create_model(name, pretrained=True, in_chans=1, num_classes=10)

    def forward(self, images: torch.Tensor) -> Any:
        return self.net((images - 0.286) / 0.353)

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return torch.nn.functional.cross_entropy(self(batch[0]), batch[1])

    def log_accuracy(self, name: str, batch: list[torch.Tensor]) -> None:
        right = self(batch[0]).argmax(1) == batch[1]
        self.log(name, right.float().mean(), sync_dist=True)

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log_accuracy("validation_accuracy", batch)

    def test_step(self, batch: list[torch.Tensor]) -> None:
        self.log_accuracy("test_accuracy", batch)

    def configure_optimizers(self) -> Any:
        optimizer = torch.optim.AdamW(self.parameters(), lr=2e-3, fused=True)
        steps = self.trainer.estimated_stepping_batches
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda step: min((step + 1) / 20, 1 - step / steps)
        )
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes an image classifier.")
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--model", default="resnet18.a1_in1k", help="one of timm's")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--steps", type=int, default=-1, help="ends the training early")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    lightning.seed_everything(arguments.seed)
    train, validation = random_split(load(arguments.data, "train"), [0.9, 0.1])
    model = Classifier(arguments.model)

    trainer = lightning.Trainer(
        strategy=WeirStrategy(),
        devices=int(os.environ.get("LOCAL_WORLD_SIZE", 1)),
        max_epochs=arguments.epochs,
        max_steps=arguments.steps,
        callbacks=[EarlyStopping("validation_accuracy", mode="max", strict=False)],
        default_root_dir="runs/resnet",
    )
    trainer.fit(model, DataLoader(train, 64, shuffle=True), DataLoader(validation, 250))
    test = DataLoader(load(arguments.data, "t10k"), 250)
    (scores,) = trainer.test(model, test, verbose=False)
    if trainer.is_global_zero:
        print(f"test accuracy {scores['test_accuracy']:.4f}")


if __name__ == "__main__":
    main()
