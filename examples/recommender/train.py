"""Predicts which products a shop's customers will buy, with tables keyed by the shop's own ids.

weir run examples/recommender/job.yaml -- python examples/recommender/train.py online-retail.csv
"""

import argparse
import csv
import gzip
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import torch
from torch import Tensor, nn
from torch.nn import functional

import weir.torch

WIDTH = 32
TABLE_RATE = 0.1
NEGATIVES = 4  # products that are drawn at random for each purchase
BATCH = 512
EPOCHS = 4
VALIDATION_FROM, TEST_FROM = "2011-10-01", "2011-11-01"


@cache
def id_of(text: str) -> int:
    """Any int64 is an id, so a hash of a code serves without a vocabulary."""
    return int.from_bytes(
        hashlib.blake2b(text.encode(), digest_size=8).digest(), signed=True, byteorder="little"
    )


@dataclass
class Purchases:
    """Each part has a row of two ids, the customer's and the product's, for each purchase."""

    train: Tensor
    validation: Tensor
    test: Tensor

    def __post_init__(self) -> None:
        self.products = self.train[:, 1].unique()

    def with_negatives(self, pairs: Tensor, count: int, seed: int) -> tuple[Tensor, Tensor]:
        """Returns the customers, and for each a row of the bought product and `count` others."""
        generator = torch.Generator().manual_seed(seed)
        drawn = torch.randint(len(self.products), (len(pairs), count), generator=generator)
        return pairs[:, 0], torch.cat([pairs[:, 1:], self.products[drawn]], 1)


def load(path: Path) -> Purchases:
    """Splits the purchases by time. It leaves out returns, and lines without a customer."""
    parts: list[list[tuple[int, int]]] = [[], [], []]
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        for line in csv.DictReader(file):
            if line["CustomerID"] not in ("", "NA") and int(line["Quantity"]) > 0:
                part = (line["InvoiceDate"] >= VALIDATION_FROM) + (line["InvoiceDate"] >= TEST_FROM)
                parts[part].append((int(line["CustomerID"]), id_of(line["StockCode"])))
    if not all(parts):
        raise SystemExit(f"{path} needs dates of 2010 and 2011, written as 2011-10-31 08:26:00")
    return Purchases(*map(torch.tensor, parts))


def weir_table(width: int) -> nn.Module:
    return weir.torch.Embedding(width, optimizer="adagrad", lr=TABLE_RATE)


class Recommender(nn.Module):
    def __init__(self, table: Callable[[int], nn.Module] = weir_table) -> None:
        super().__init__()
        self.customer = table(WIDTH)
        self.product = table(WIDTH)
        self.popularity = table(1)
        self.head = nn.Sequential(nn.Linear(WIDTH, 16), nn.ReLU(), nn.Linear(16, 1))

    def forward(self, customers: Tensor, products: Tensor) -> Tensor:
        """Returns a score for each customer and each of that customer's products."""
        both = self.customer(customers)[:, None] * self.product(products)
        scores: Tensor = both.sum(2) + (self.head(both) + self.popularity(products)).squeeze(2)
        return scores


def loss_of(scores: Tensor) -> Tensor:
    """The first product in each row is the one that was bought."""
    return functional.cross_entropy(scores, scores.new_zeros(len(scores), dtype=torch.int64))


@torch.no_grad()
def auc(score: Callable[[Tensor, Tensor], Tensor], data: Purchases, pairs: Tensor) -> float:
    """The chance that a bought product scores above a random one, for the same customer."""
    customers, products = data.with_negatives(pairs, 10, seed=0)
    scores = torch.cat(list(map(score, customers.split(4096), products.split(4096))))
    return float(((scores[:, :1] - scores[:, 1:]).sign().mean() + 1) / 2)


def train(model: Recommender, optimizer: weir.torch.DistributedOptimizer, data: Purchases) -> None:
    for rows in optimizer.sampler(data.train, BATCH, EPOCHS):
        customers, products = data.with_negatives(data.train[rows], NEGATIVES, seed=sum(rows))
        # One round trip brings the rows of all three tables.
        tables = model.customer, model.product, model.popularity
        optimizer.prefetch(dict(zip(tables, (customers, products, products), strict=True)))
        optimizer.zero_grad()
        loss = loss_of(model(customers, products))
        loss.backward()
        optimizer.log(loss=loss)
        optimizer.step()


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains a recommender on a shop's invoices.")
    parser.add_argument("invoices", type=Path, help="a CSV file, which may be compressed by gzip")
    data = load(parser.parse_args().invoices)
    torch.manual_seed(0)
    model = Recommender()
    with weir.torch.DistributedOptimizer(torch.optim.Adam(model.parameters()), model) as optimizer:
        train(model, optimizer, data)
        if optimizer.is_leader:
            with optimizer.job_weights():
                print(f"test AUC {auc(model, data, data.test):.4f}")


if __name__ == "__main__":
    main()
