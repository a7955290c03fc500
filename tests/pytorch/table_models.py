"""A small model with three tables, and its batches."""

import torch
from torch import nn

from weir.torch import Embedding, EmbeddingBag

IDS = torch.tensor([-(2**63), -(2**32), -1, 0, 1, 2**32, 2**63 - 1, *range(100, 133)]).sort().values


class Model(nn.Module):
    """Only odd steps use the table `rare`."""

    def __init__(self, user, tags, rare):
        super().__init__()
        self.user, self.tags, self.rare = user, tags, rare
        self.head = nn.Linear(4, 1)
        with torch.no_grad():
            self.head.weight.copy_(torch.tensor([0.5, -1, 2, 1]))
            self.head.bias.zero_()

    def forward(self, users, tags, offsets, step):
        rows = self.user(users) * self.tags(tags, offsets) + self.user(users.flip(0))
        if step % 2:
            rows = rows + self.rare(users)
        return (self.head(rows) - 1).square().mean()


def with_tables(optimizer="adagrad", mode="mean", **options):
    options |= {"optimizer": optimizer, "lr": 0.05, "init_std": 0.3}
    return Model(
        Embedding(4, **options), EmbeddingBag(4, mode=mode, **options), Embedding(4, **options)
    )


def batch(step, worker):
    """Returns indices into IDS for users and tags, and the offsets of bags. One bag is empty."""
    generator = torch.Generator().manual_seed(100 * step + worker)
    drawn = torch.randint(len(IDS), (15,), generator=generator)
    return drawn[:5], drawn[5:], torch.tensor([0, 3, 3, 4, 8])


def wrap(job, model):
    return job.wrap(torch.optim.SGD(model.parameters(), 0.01), model)


def take_step(model, optimizer, step, worker=0):
    users, tags, offsets = batch(step, worker)
    optimizer.zero_grad()
    model(IDS[users], IDS[tags], offsets, step).backward()
    optimizer.step()


@torch.no_grad()
def rows_of(model):
    return {"user": model.user(IDS), "tags": model.tags(IDS[:, None]), "rare": model.rare(IDS)}
