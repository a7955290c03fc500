"""A character transformer on any text file.

weir run examples/pytorch/job.yaml -- python examples/pytorch/char_transformer.py TEXT
"""

import argparse
import os
from pathlib import Path

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import weir.torch

CONTEXT = 64
WIDTH = 96


class Transformer(nn.Module):
    def __init__(self, symbols: int) -> None:
        super().__init__()
        self.symbols = nn.Embedding(symbols, WIDTH)
        self.places = nn.Embedding(CONTEXT, WIDTH)
        self.layers = nn.ModuleList(
            nn.TransformerEncoderLayer(
                WIDTH, 4, 4 * WIDTH, 0, "gelu", batch_first=True, norm_first=True
            )
            for _ in range(2)
        )
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, symbols))

    def forward(self, windows: torch.Tensor) -> torch.Tensor:
        """Returns the loss of predicting each symbol of a window from the symbols before it."""
        hidden = self.symbols(windows[:, :-1]) + self.places.weight
        mask = nn.Transformer.generate_square_subsequent_mask(CONTEXT, hidden.device)
        for layer in self.layers:
            hidden = layer(hidden, mask, is_causal=True)
        scores = self.head(hidden).flatten(0, 1)
        return nn.functional.cross_entropy(scores, windows[:, 1:].flatten())


def load(path: Path) -> tuple[torch.Tensor, torch.Tensor, int]:
    """Returns the training windows, the held-out windows and the number of distinct symbols.

    A training window starts at every position in the first nine tenths of the text. The held-out
    windows cover the last tenth, one after another.
    """
    text = torch.frombuffer(bytearray(path.read_bytes()), dtype=torch.uint8)
    symbols, codes = torch.unique(text, return_inverse=True)
    cut = len(codes) * 9 // 10
    train, held_out = (
        codes[:cut].unfold(0, CONTEXT + 1, 1),
        codes[cut:].unfold(0, CONTEXT + 1, CONTEXT),
    )
    return train, held_out, len(symbols)


@torch.no_grad()
def evaluate(model: nn.Module, windows: torch.Tensor) -> float:
    return sum(float(model(part)) * len(part) for part in windows.split(64)) / len(windows)


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a character transformer.")
    parser.add_argument("text", type=Path)
    parser.add_argument("--windows", type=int, default=24_000, help="to train on, in all")
    arguments = parser.parse_args()
    gpus, place = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", 0))
    device = torch.device(f"cuda:{place % gpus}" if gpus else "cpu")
    train, held_out, symbols = load(arguments.text)
    torch.manual_seed(0)  # Every worker must draw the same dataset.
    dataset = TensorDataset(train[torch.randint(len(train), (arguments.windows,))])
    model = Transformer(symbols).to(device)

    adam = torch.optim.Adam(model.parameters(), lr=3e-3, betas=(0.9, 0.99))
    with weir.torch.DistributedOptimizer(adam, model) as optimizer:
        batches = optimizer.sampler(dataset, batch_size=8)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda _: min((optimizer.global_step + 1) / 50, 1 - optimizer.progress)
        )
        for (windows,) in DataLoader(dataset, batch_sampler=batches):
            optimizer.zero_grad()
            model(windows.to(device)).backward()
            optimizer.step()
            schedule.step()
            if optimizer.is_leader and optimizer.global_step % 400 == 0:
                with optimizer.job_weights():
                    loss = evaluate(model, held_out.to(device))
                print(f"step {optimizer.global_step}: held-out loss {loss:.3f}", flush=True)
    if optimizer.is_leader:
        print(f"held-out loss {evaluate(model, held_out.to(device)):.3f}")


if __name__ == "__main__":
    main()
