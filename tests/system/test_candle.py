"""The CANDLE example models, and the convolution layers that they need."""

import subprocess
import sys

import numpy as np
import pytest
import torch

from tables import numbers, read_model
from tests.harness.paths import ROOT

CANDLE = ROOT / "examples" / "candle"
WEIGHTS = {"nt3": 154_922_918, "p1b1": 244_397_083, "p1b2": 29_540_618, "p1b3": 30_088_701}


@pytest.mark.parametrize("name", WEIGHTS)
def test_each_model_has_its_published_size_with_and_without_its_data(project, name):
    job = project.folder / f"{name}.yaml"
    job.write_text((CANDLE / job.name).read_text())
    without = project.json("check", job)
    assert without["parameters"] == WEIGHTS[name]
    assert "train_samples" not in without
    assert "No such file" in project.refusal("run", job)
    assert "can only be checked" in project.refusal("run", job, settings={"data": None})

    generate = [sys.executable, CANDLE / "generate.py", name, "--rows=12"]
    subprocess.run([*generate, "--folder", project.folder / "data"], check=True, timeout=60)
    report = project.json("check", job)
    assert (report["parameters"], report["train_samples"]) == (WEIGHTS[name], 12)
    assert "model.inputs is 99" in project.refusal("check", job, settings={"model.inputs": 99})


CONVOLUTIONS = {
    "model.layers": [
        {"conv1d": {"filters": 6, "kernel": 3, "activation": "relu"}},
        {"conv1d": {"filters": 5, "kernel": 4, "stride": 2, "activation": "tanh"}},
        {"max_pool1d": {"size": 3}},
        {"dense": {"units": 4}},
    ],
    "training.optimizer": {"type": "adam", "lr": 0.02},
    "compression.type": "none",
}


def test_a_convolutional_model_is_the_same_for_any_thread_count_and_matches_pytorch(project):
    models = []
    for threads in (1, 3):
        summary = project.json(
            "run", "job.yaml", "--restart", settings={**CONVOLUTIONS, "training.threads": threads}
        )
        models.append((project.out / "model.safetensors").read_bytes())
    assert models[0] == models[1]
    assert summary["test_accuracy"] > 0.7

    arrays, _ = read_model(project.out / "model.safetensors")
    saved = {name: torch.tensor(array) for name, array in arrays.items()}
    layer = [(saved.get(f"layers.{i}.weight"), saved.get(f"layers.{i}.bias")) for i in range(4)]
    x = torch.tensor(np.load(project.folder / "test-x.npy"))
    x = ((x - saved["input.shift"]) * saved["input.scale"])[:, None]
    x = torch.conv1d(torch.conv1d(x, *layer[0]).relu(), *layer[1], stride=2).tanh()
    expected = torch.nn.functional.linear(torch.max_pool1d(x, 3).flatten(1), *layer[3]).softmax(1)
    read = numbers(project, "out/model.safetensors", "--inputs", "test-x.npy")
    assert np.allclose(read[:, 1:], expected, atol=1e-5)


def test_a_window_longer_than_its_input_is_refused(project):
    settings = {**CONVOLUTIONS, "model.layers.2.max_pool1d.size": 9}
    refusal = project.refusal("check", "job.yaml", settings=settings)
    assert "model.layers.2: it spans 9 positions, but its input has only 8" in refusal
