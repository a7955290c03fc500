"""The planner's FLOP counts, compared with PyTorch's, and planning for scripts."""

import json

import pytest
import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

import weir.torch


def pytorch_flops(loss):
    with FlopCounterMode(display=False) as counter:
        loss().backward()
    return counter.get_total_flops()


def weir_json(job, *words, settings=None):
    done = job.weir(words[0], "--json", *words[1:], settings=settings)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize(
    ("layers", "model"),
    [
        (
            [
                {"dense": {"units": 70, "activation": "relu"}},
                {"dropout": 0.1},
                {"dense": {"units": 5}},
            ],
            nn.Sequential(nn.Linear(100, 70), nn.ReLU(), nn.Dropout(0.1), nn.Linear(70, 5)),
        ),
        (
            [
                {"conv1d": {"filters": 8, "kernel": 5, "stride": 2}},
                {"max_pool1d": 2},
                {"conv1d": {"filters": 6, "kernel": 3}},
                {"dense": {"units": 5}},
            ],
            nn.Sequential(
                nn.Unflatten(1, (1, 100)),
                nn.Conv1d(1, 8, 5, stride=2),
                nn.MaxPool1d(2),
                nn.Conv1d(8, 6, 3),
                nn.Flatten(),
                nn.Linear(6 * 22, 5),
            ),
        ),
    ],
    ids=["dense", "convolutions"],
)
def test_a_built_in_model_has_the_flops_that_pytorch_counts(job, layers, model):
    settings = {
        "model": {"inputs": 100, "layers": layers},
        "data.train": {"inputs": "absent.npy", "labels": "absent-too.npy"},
        "training": {"batch_size": 16, "steps": 1},
    }
    found = weir_json(job, "analyze", settings=settings)
    assert found["parameters"] == sum(weight.numel() for weight in model.parameters())
    assert found["flops_per_step"] == pytorch_flops(lambda: model(torch.ones(16, 100)).sum())


def test_a_description_counts_attention_and_leaves_the_model_as_it_was(job):
    model = nn.Sequential(
        nn.TransformerEncoderLayer(32, 4, 64, batch_first=True), nn.BatchNorm1d(10)
    )
    inputs = torch.randn(8, 10, 32, requires_grad=True)
    state = torch.get_rng_state()
    weir.torch.describe(model, lambda: model(inputs).sum(), job.folder / "model.json", batch_size=8)
    assert all(weight.grad is None for weight in model.parameters())
    assert model[1].num_batches_tracked == 0
    assert torch.equal(state, torch.get_rng_state())
    found = weir_json(job, "analyze", "--description=model.json")
    assert found["parameters"] == sum(weight.numel() for weight in model.parameters())
    products = 4 * 32 * 32 + 2 * 32 * 64 + 2 * 10 * 32
    assert found["flops_per_step"] == pytest.approx(3 * 2 * 80 * products)


def test_a_script_is_profiled_and_planned(job):
    script = job.script("""
        optimizer = weir.torch.DistributedOptimizer(inner, model)
        for _ in optimizer.sampler(range(10**6), batch_size=10):
            time.sleep(0.01)
            learn(optimizer)
    """)
    assert "weir profile" in job.weir("plan").stderr
    profile = weir_json(job, "profile", "--seconds=0.2", *script)
    assert (profile["batch_size"], profile["parameters"]) == (10, 10)
    found = weir_json(job, "plan", settings={"cluster.workers": 4})
    assert found["steps"] == 25_000
    assert found["step_seconds"] > 0.01
