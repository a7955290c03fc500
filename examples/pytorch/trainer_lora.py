"""Fine-tunes distilgpt2 with LoRA and Hugging Face's Trainer. Needs transformers and peft.

weir run examples/pytorch/job.yaml -- python examples/pytorch/trainer_lora.py TEXT

Only the import of Trainer belongs to Weir. The script also runs with plain python or torchrun.
"""

import argparse
from pathlib import Path

import torch
from peft import LoraConfig, get_peft_model
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    EarlyStoppingCallback,
    TrainingArguments,
    set_seed,
)

from weir.transformers import Trainer

CONTEXT = 64
HELD_OUT_ROWS = 96

Rows = list[dict[str, torch.Tensor]]


def load_rows(model: str, path: Path) -> tuple[Rows, Rows]:
    """Returns the training rows, and evenly spaced rows of the text's last tenth."""
    tokens = AutoTokenizer.from_pretrained(model)(path.read_text(), verbose=False).input_ids
    rows = torch.tensor(tokens).unfold(0, CONTEXT, CONTEXT)
    samples = [{"input_ids": row, "labels": row} for row in rows]
    cut = len(samples) * 9 // 10
    stride = max((len(samples) - cut) // HELD_OUT_ROWS, 1)
    return samples[:cut], samples[cut::stride][:HELD_OUT_ROWS]


def main() -> None:
    parser = argparse.ArgumentParser(description="Fine-tunes a language model with LoRA.")
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="distilbert/distilgpt2", help="on the hub, or a folder")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--save", default="runs/lora", help="a folder for from_pretrained")
    arguments = parser.parse_args()
    set_seed(arguments.seed)
    train, held_out = load_rows(arguments.model, arguments.text)
    base = AutoModelForCausalLM.from_pretrained(arguments.model)
    model = get_peft_model(base, LoraConfig(task_type="CAUSAL_LM", fan_in_fan_out=True))

    settings = TrainingArguments(
        arguments.save,
        max_steps=arguments.steps,
        learning_rate=1e-3,
        per_device_train_batch_size=2,
        per_device_eval_batch_size=2,
        eval_strategy="steps",
        eval_steps=100,
        save_steps=100,
        load_best_model_at_end=True,
        use_cpu=not torch.cuda.is_available(),
        seed=arguments.seed,
    )
    trainer = Trainer(
        model,
        settings,
        train_dataset=train,
        eval_dataset=held_out,
        callbacks=[EarlyStoppingCallback(early_stopping_patience=3)],
    )
    trainer.train()
    trainer.save_model()
    if trainer.is_world_process_zero():
        print(f"held-out loss {trainer.state.best_metric:.4f}")


if __name__ == "__main__":
    main()
