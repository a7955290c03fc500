"""Small models and batches that are the same in every thread and process."""

import torch
from torch import nn

DENSE = {"compression.type": "none"}


def seeded(model, seed=0):
    generator = torch.Generator().manual_seed(seed)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(0.2 * torch.randn(parameter.shape, generator=generator))
    return model


def mlp(seed=0, width=16):
    return seeded(nn.Sequential(nn.Linear(8, width), nn.Tanh(), nn.Linear(width, 3)), seed)


def with_batch_norm():
    return seeded(nn.Sequential(nn.Linear(8, 1100), nn.BatchNorm1d(1100), nn.Linear(1100, 3)))


def loss(model, *key, shape=(6, 8)):
    inputs = torch.randn(shape, generator=torch.Generator().manual_seed(hash(key) % 2**32))
    weight = next(model.parameters())
    inputs = inputs.to(weight.device)
    outputs = model(inputs.to(weight.dtype)).float()
    return (outputs - inputs.flatten(1)[:, : outputs.shape[1]]).square().mean()


def learn(model, optimizer, *key, **batch):
    optimizer.zero_grad()
    loss(model, *key, **batch).backward()
    optimizer.step()


def assert_close(model, other, tolerance=1e-5):
    states = (each if isinstance(each, dict) else each.state_dict() for each in (model, other))
    torch.testing.assert_close(*states, rtol=tolerance, atol=tolerance, check_device=False)


def assert_equal(model, other):
    assert_close(model, other, 0)
