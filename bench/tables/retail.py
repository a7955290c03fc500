"""Compares examples/recommender on Weir, also under faults, with plain PyTorch and popularity."""

import json
import os
import tempfile
import threading
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from statistics import mean

import torch
from torch import Tensor, nn

from bench.support.forked import in_workers
from bench.support.results_page import make_parser, show_table
from bench.support.weir_scripts import serve_script_job, weir
from examples.recommender import train as example

WORKERS = 2
KILL_SECONDS = 20
PACED_STEP_SECONDS = 0.08


class PlainTable(nn.Module):
    """torch.nn.Embedding behind a vocabulary of all ids."""

    def __init__(self, ids: Tensor, width: int) -> None:
        super().__init__()
        self.ids = ids
        self.rows = nn.Embedding(len(ids), width, sparse=True)
        nn.init.normal_(self.rows.weight, std=0.01)

    def forward(self, ids: Tensor) -> Tensor:
        rows: Tensor = self.rows(torch.searchsorted(self.ids, ids.contiguous()))
        return rows


def both_aucs(score: Callable[[Tensor, Tensor], Tensor], data: example.Purchases) -> list[float]:
    return [example.auc(score, data, pairs) for pairs in (data.validation, data.test)]


def by_popularity(data: example.Purchases) -> list[float]:
    ids = torch.cat([data.train, data.validation, data.test]).unique()
    counts = torch.searchsorted(ids, data.train[:, 1].contiguous()).bincount(minlength=len(ids))
    return both_aucs(lambda _, products: counts[torch.searchsorted(ids, products)].float(), data)


def in_plain_pytorch(data: example.Purchases, seed: int) -> list[float]:
    """One process trains on the combined batch of Weir's workers."""
    torch.manual_seed(seed)
    ids = torch.cat([data.train, data.validation, data.test]).unique()
    model = example.Recommender(lambda width: PlainTable(ids, width))
    tables = [each.weight for each in model.modules() if isinstance(each, nn.Embedding)]
    optimizers = [
        torch.optim.Adagrad(tables, example.TABLE_RATE),
        torch.optim.Adam(model.head.parameters()),
    ]
    for _ in range(example.EPOCHS):
        for rows in torch.randperm(len(data.train)).split(WORKERS * example.BATCH):
            batch = data.with_negatives(data.train[rows], example.NEGATIVES, int(rows.sum()))
            model.zero_grad()
            torch.autograd.backward(example.loss_of(model(*batch)))
            for optimizer in optimizers:
                optimizer.step()
    return both_aucs(model, data)


class Counted(example.Recommender):
    """Also adds each step's share to a row for each purchase, which shows any lost update."""

    def __init__(self, pause: float) -> None:
        super().__init__()
        self.counts = weir.torch.Embedding(1, optimizer="sgd", lr=1, init_std=0)
        self.seen: list[Tensor] = []
        self._pause = pause

    def forward(self, customers: Tensor, products: Tensor) -> Tensor:
        scores = super().forward(customers, products)
        if not self._pause or not torch.is_grad_enabled():
            return scores
        time.sleep(self._pause)
        # Each step has a row of its own on both shards. Its gradient is -1 whatever the loss.
        self.seen.append(ids := (os.getpid() << 32) + 16 * len(self.seen) + torch.arange(16))
        rows: Tensor = self.counts(ids)
        rows.register_hook(lambda gradient: -torch.ones_like(gradient))
        return scores + 0 * rows.sum()


def on_weir(data: example.Purchases, seed: int, kills: bool) -> tuple[list[float], str]:
    """Returns the AUCs of the saved model and, with `kills`, what those did."""
    settings = {"seed": seed, "compression.type": "none"}
    with (
        tempfile.TemporaryDirectory() as name,
        serve_script_job(Path(name), 2, WORKERS, settings) as cluster,
    ):
        done = threading.Event()

        def work(_: int) -> Tensor:
            torch.manual_seed(seed)
            model = Counted(PACED_STEP_SECONDS if kills else 0)
            inner = torch.optim.Adam(model.parameters())
            with weir.torch.DistributedOptimizer(inner, model, Path(name, "job.yaml")) as optimizer:
                example.train(model, optimizer, data)
            return torch.stack(model.seen) if kills else torch.empty(0)

        def kill_in_turn() -> None:
            for shard in cycle(cluster.shards):
                if not kills or done.wait(KILL_SECONDS) or cluster.daemons[shard].popen.poll() == 0:
                    return
                cluster.kill_and_restart(shard)

        killer = threading.Thread(target=kill_in_turn)
        killer.start()
        try:
            steps = torch.cat(in_workers(WORKERS, work))
        finally:
            done.set()
            killer.join()
        cluster.finish()
        model = Counted(0).eval()
        weir.torch.load_weights(model, Path(name, "out/model.safetensors"))
        weir.torch.load_tables(model, Path(name, "out/tables"))
        if not kills:
            return both_aucs(model, data), ""
        whole = int((model.counts(steps) > 0).all(1).sum())
        needed = WORKERS * example.EPOCHS * -(-len(data.train) // (WORKERS * example.BATCH))
        events = {kind: len(cluster.events(kind)) for kind in ("recovery", "resume")}
        facts = {"steps taken": len(steps), "in the rows": whole, "needed": needed, **events}
        return both_aucs(model, data), json.dumps(facts)


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("invoices", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    given = parser.parse_args()
    torch.set_num_threads(1)
    data = example.load(given.invoices)
    seeds = range(given.seeds)
    under_kills, facts = on_weir(data, 0, kills=True)
    print("With kills:", facts)
    results = {
        "Popularity": [by_popularity(data)],
        "Plain PyTorch": [in_plain_pytorch(data, seed) for seed in seeds],
        "Weir": [on_weir(data, seed, kills=False)[0] for seed in seeds],
        f"Weir, with a shard killed every {KILL_SECONDS} s": [under_kills],
    }

    def spread(values: tuple[float, ...]) -> str:
        return f"{mean(values):.4f}" + f" ({min(values):.4f}-{max(values):.4f})" * (len(values) > 1)

    rows = [[name, *map(spread, zip(*runs, strict=True))] for name, runs in results.items()]
    show_table("tables-retail", ["", "Validation AUC", "Test AUC"], rows, given.write)


if __name__ == "__main__":
    main()
