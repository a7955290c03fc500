"""Fine-tunes distilgpt2 on any text file. Needs the transformers package.

weir run examples/pytorch/job.yaml -- python examples/pytorch/finetune_gpt2.py TEXT --save tuned
"""

import argparse
import os
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, TensorDataset
from transformers import AutoModelForCausalLM, AutoTokenizer

import weir.torch

CONTEXT = 128


def load(name: str, path: Path) -> tuple[Any, torch.Tensor, torch.Tensor]:
    """Returns the model, the training rows and the held-out rows.

    A row is CONTEXT tokens. The last tenth of the rows is held out.
    """
    tokens = torch.tensor(
        AutoTokenizer.from_pretrained(name)(path.read_text(), verbose=False).input_ids
    )
    rows = tokens.unfold(0, CONTEXT, CONTEXT)
    cut = len(rows) * 9 // 10
    return AutoModelForCausalLM.from_pretrained(name), rows[:cut], rows[cut:]


@torch.no_grad()
def evaluate(model: Any, rows: torch.Tensor) -> float:
    model.eval()
    return sum(float(model(part, labels=part).loss) * len(part) for part in rows.split(4)) / len(
        rows
    )


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes a language model.")
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on the hub, or a folder")
    parser.add_argument("--save", type=Path, help="a folder for from_pretrained")
    arguments = parser.parse_args()
    gpus, place = torch.cuda.device_count(), int(os.environ.get("LOCAL_RANK", 0))
    device = torch.device(f"cuda:{place % gpus}" if gpus else "cpu")
    model, train, held_out = load(arguments.model, arguments.text)
    model.to(device).train()
    dataset = TensorDataset(train)

    adamw = torch.optim.AdamW(model.parameters(), lr=1e-4)
    with weir.torch.DistributedOptimizer(adamw, model) as optimizer:
        batches = optimizer.sampler(dataset, batch_size=2)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimizer, lambda _: min((optimizer.global_step + 1) / 10, 1 - optimizer.progress)
        )
        for (rows,) in DataLoader(dataset, batch_sampler=batches):
            optimizer.zero_grad()
            model(rows.to(device), labels=rows.to(device)).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
    if optimizer.is_leader:
        print(f"held-out loss {evaluate(model, held_out.to(device)):.3f}")
        if arguments.save:
            model.save_pretrained(arguments.save)


if __name__ == "__main__":
    main()
