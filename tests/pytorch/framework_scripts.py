"""One small training script in each framework. Each writes what it does to notes-PID.jsonl.

All train with a rate that falls linearly from 1e-3, accumulate two batches a step, and save the
model in the folder "saved" after each epoch.
"""

import json
import os
import sys
import time
from pathlib import Path

import lightning
import peft
import torch
import transformers
from torch.utils.data import DataLoader, WeightedRandomSampler

import weir.accelerate
import weir.lightning
import weir.transformers

SAMPLES, EPOCHS, BATCH, ACCUMULATED, RATE = 602, 2, 4, 2, 1e-3
DATA = [{"rows": torch.tensor(row)} for row in range(SAMPLES)]


def note(**facts):
    with open(f"notes-{os.getpid()}.jsonl", "a") as file:
        print(json.dumps(facts | {"time": time.monotonic()}), file=file)


class Model(torch.nn.Module):
    """Its loss on held-out data is best when the bias is near `best`, which training passes."""

    def __init__(self, best=1.0):
        super().__init__()
        self.bias = torch.nn.Parameter(torch.zeros(1))
        self.best = best
        self.rows = []

    def forward(self, rows, return_loss=True):
        if not self.training:
            return {"loss": (self.bias - self.best).abs().sum()}
        self.rows += rows.tolist()
        if Path("slow").exists():
            time.sleep(0.25)
        return {"loss": 1 - self.bias.sum()}

    def make_optimizer(self):
        def record(optimizer, *_):
            note(rows=self.rows, rate=optimizer.param_groups[0]["lr"])
            self.rows = []

        optimizer = torch.optim.SGD(self.parameters(), RATE)
        optimizer.register_step_post_hook(record)
        return optimizer


def falling(optimizer, steps):
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 1 - step / steps)


def with_trainer(best=1.0, patience=None, data=DATA, overflow=False, **settings):
    class NoteSaves(transformers.TrainerCallback):
        def on_save(self, args, state, control, **_):
            note(saved=state.global_step)

    class Forget(transformers.TrainerCallback):
        def on_step_end(self, *_, **__):
            model.rows = []

    model = Model(best)
    defaults = {
        "num_train_epochs": EPOCHS,
        "eval_strategy": "epoch",
        "save_strategy": "epoch",
        "max_grad_norm": 0,
    }
    args = transformers.TrainingArguments(
        "saved",
        per_device_train_batch_size=BATCH,
        gradient_accumulation_steps=ACCUMULATED,
        dataloader_pin_memory=False,
        report_to=[],
        use_cpu=not torch.cuda.is_available(),
        **defaults | settings,
    )
    stopping = [transformers.EarlyStoppingCallback(patience)] if patience else []
    trainer = weir.transformers.Trainer(
        model,
        args,
        train_dataset=data,
        eval_dataset=DATA[:4],
        optimizers=(model.make_optimizer(), None),
        callbacks=[NoteSaves(), *stopping],
    )
    if overflow:  # in the short batch that ends each epoch
        trainer.accelerator.scaler = torch.amp.GradScaler(args.device.type)
        model.bias.register_hook(lambda gradient: gradient / (len(model.rows) % BATCH == 0))
        trainer.add_callback(Forget())
    trainer.train()
    note(bias=model.bias.item(), leader=trainer.is_world_process_zero())


def with_accelerate(data=DATA, epochs=EPOCHS, plain_loop=False, weighted=False):
    accelerator = weir.accelerate.Accelerator(
        gradient_accumulation_steps=ACCUMULATED, cpu=not torch.cuda.is_available()
    )
    module = Model()
    optimizer = module.make_optimizer()
    train = DataLoader(data, BATCH, shuffle=data is DATA)
    if weighted:
        train = DataLoader(data, BATCH, sampler=WeightedRandomSampler([1] * SAMPLES, SAMPLES))
    processes = accelerator.num_processes
    steps = EPOCHS * -(-SAMPLES // (BATCH * ACCUMULATED * processes)) * processes
    model, optimizer, train, held_out, schedule = accelerator.prepare(
        module, optimizer, train, DataLoader(DATA[:4], 4), falling(optimizer, steps)
    )
    for epoch in range(epochs) if plain_loop else accelerator.epochs(epochs):
        model.train()
        for batch in train:
            with accelerator.accumulate(model):
                accelerator.backward(model(**batch)["loss"])
                optimizer.step()
                schedule.step()
                optimizer.zero_grad()
        model.eval()
        for batch in held_out:
            accelerator.log({"eval_loss": model(**batch)["loss"].item()})
        if plain_loop and train.steps == 0:
            accelerator.set_trigger()  # as a rule for early stopping would
        accelerator.save_model(model, f"saved/{epoch}")
        accelerator.print("epoch", epoch, "is over", flush=True)
        if accelerator.is_main_process:
            note(saved=epoch)
    accelerator.end_training()
    accelerator.wait_for_everyone()
    note(bias=module.bias.item(), leader=accelerator.is_main_process)


class Module(lightning.LightningModule):
    def __init__(self, best):
        super().__init__()
        self.model = Model(best)

    def training_step(self, batch):
        return self.model(**batch)["loss"]

    def validation_step(self, batch):
        self.log("eval_loss", self.model(**batch)["loss"], batch_size=4)

    def configure_optimizers(self):
        optimizer = self.model.make_optimizer()
        steps = self.trainer.estimated_stepping_batches
        if steps > 0 and self.trainer.train_dataloader.dataset is DATA:
            note(length=len(self.trainer.train_dataloader))
        schedule = falling(optimizer, steps if steps > 0 else 1000)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def with_lightning(best=1.0, patience=None, data=DATA, folder="saved", **settings):
    class NoteSaves(lightning.pytorch.plugins.TorchCheckpointIO):
        def save_checkpoint(self, checkpoint, *args, **kwargs):
            super().save_checkpoint(checkpoint, *args, **kwargs)
            note(saved=checkpoint["global_step"])

    callbacks = lightning.pytorch.callbacks
    stopping = [callbacks.EarlyStopping("eval_loss", patience=patience)] if patience else []
    trainer = lightning.Trainer(
        strategy=weir.lightning.WeirStrategy(),
        accumulate_grad_batches=ACCUMULATED,
        callbacks=[callbacks.ModelCheckpoint(folder, monitor="eval_loss"), *stopping],
        plugins=[NoteSaves()],
        logger=lightning.pytorch.loggers.CSVLogger("."),
        **{"max_epochs": EPOCHS} | settings,
    )
    module = Module(best)
    held_out = DataLoader(DATA[:4], 4)
    trainer.fit(module, DataLoader(data, BATCH, shuffle=data is DATA), held_out)
    bias = module.model.bias.item()
    (scores,) = trainer.validate(module, held_out, ckpt_path="best")
    note(bias=bias, leader=trainer.is_global_zero, best=scores["eval_loss"])


def make_base():
    torch.manual_seed(0)
    sizes = {"vocab_size": 50, "n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, bos_token_id=0, eos_token_id=0)
    return transformers.GPT2LMHeadModel(config)


def with_lora():
    class Subclass(weir.transformers.TrainerMixin, transformers.Seq2SeqTrainer):
        def get_train_dataloader(self):
            return DataLoader(self.train_dataset, 8, shuffle=True)

        def create_optimizer(self):
            self.optimizer = torch.optim.AdamW(self.model.parameters(), 0.01)

        def training_step(self, model, inputs, *_):
            self.accelerator.backward(loss := model(**self._prepare_inputs(inputs)).loss)
            return loss.detach()

    model = peft.get_peft_model(make_base(), peft.LoraConfig(task_type="CAUSAL_LM"))
    rows = [{"input_ids": row, "labels": row} for row in torch.arange(8).repeat(64, 1)]
    args = transformers.Seq2SeqTrainingArguments("saved", learning_rate=0.01, report_to=[])
    trainer = Subclass(model, args, train_dataset=rows)
    trainer.train()
    trainer.save_model()


class Stream(torch.utils.data.IterableDataset):
    def __iter__(self):
        return iter(DATA[:64])


def run(folder, environment, framework, settings):
    """The body of a worker's process."""
    os.chdir(folder)
    os.environ.update(environment)
    log = os.open(f"log-{os.getpid()}", os.O_WRONLY | os.O_CREAT)
    os.dup2(log, 1), os.dup2(log, 2)
    torch.set_num_threads(1)
    if settings.pop("stream", False):
        settings["data"] = Stream()
    globals()[f"with_{framework}"](**settings)


if __name__ == "__main__":
    globals()[f"with_{sys.argv[1]}"](**json.loads(sys.argv[2]))
