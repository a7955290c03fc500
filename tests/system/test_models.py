"""`weir eval` and `weir predict`, compared with the same model in NumPy."""

import io
import shutil

import numpy as np
import pytest
from safetensors.numpy import load_file, save_file

from tests.harness.paths import ROOT

MODEL = "out/model.safetensors"
TEST = ["--inputs", "test-x.npy", "--labels", "test-y.npy"]


def outputs(project):
    tensors = {name: t.astype(np.float64) for name, t in load_file(project.folder / MODEL).items()}

    def dense(x, index):
        return x @ tensors[f"layers.{index}.weight"].T + tensors[f"layers.{index}.bias"]

    x = (np.load(project.folder / "test-x.npy") - tensors["input.shift"]) * tensors["input.scale"]
    return dense(np.tanh(dense(np.maximum(dense(x, 0), 0), 2)), 3)


def predictions(project, model=MODEL):
    header, rows = project.weir("predict", model, *TEST[:2]).stdout.split("\n", 1)
    return header, np.loadtxt(io.StringIO(rows), delimiter=",", ndmin=2)


def test_a_classifier_scores_and_predicts_as_numpy_does(project):
    summary = project.json("run", "job.yaml")
    weights = np.exp(outputs(project))
    expected = weights / weights.sum(axis=1, keepdims=True)
    labels = np.load(project.folder / "test-y.npy")

    score = project.json("eval", MODEL, *TEST)
    assert score["loss"] == pytest.approx(-np.log(expected[range(300), labels]).mean(), abs=1e-5)
    assert score["accuracy"] == (expected.argmax(axis=1) == labels).mean()
    assert score["loss"] == pytest.approx(summary["test_loss"], abs=1e-5)
    assert score["accuracy"] == summary["test_accuracy"]

    header, rows = predictions(project)
    assert header == "prediction,prob_0,prob_1,prob_2,prob_3"
    assert np.array_equal(rows[:, 0], expected.argmax(axis=1))
    assert np.allclose(rows[:, 1:], expected, atol=1e-5)


@pytest.mark.parametrize(("units", "header"), [(1, "prediction"), (2, "prediction_0,prediction_1")])
def test_a_regression_scores_and_predicts_as_numpy_does(project, units, header):
    for name in ("train", "test"):
        targets = (np.load(project.folder / f"{name}-x.npy")[:, :units] - 50) / 10
        np.save(project.folder / f"{name}-y.npy", targets.squeeze())
    settings = {"model.loss": "mse", "model.layers.3.dense.units": units, "training.epochs": 4}
    summary = project.json("run", "job.yaml", settings={**settings, "training.optimizer.lr": 2e-3})
    assert "test_accuracy" not in summary
    assert summary["test_loss"] < 0.2 * targets.var(axis=0).mean()

    loss = project.json("eval", MODEL, *TEST)["loss"]
    assert loss == pytest.approx(((outputs(project) - targets) ** 2).mean(), abs=1e-5)
    found, rows = predictions(project)
    assert found == header
    assert np.allclose(rows, outputs(project), atol=1e-4)


def test_a_model_of_format_version_1_gives_its_known_answer(project):
    shutil.copy(ROOT / "tests" / "fixtures" / "model-v1.safetensors", project.folder / "old")
    np.save(project.folder / "test-x.npy", np.arange(40, 60, dtype=np.float32).reshape(1, 20))
    assert np.allclose(
        predictions(project, "old")[1], [[1, 0.315683, 0.353652, 0.330665]], atol=1e-5
    )


def test_a_damaged_or_foreign_model_gives_a_one_line_error(project):
    whole = (ROOT / "tests" / "fixtures" / "model-v1.safetensors").read_bytes()
    cases = {
        whole[:-1]: "truncated inside tensor layers.2.bias",
        whole[:50]: "truncated inside its header",
        whole.replace(b'"format_version":"1"', b'"format_version":"9"'): "format version is '9'",
        whole.replace(b"layers.0.bias", b"layers.0.bIas"): "tensor layers.0.bias is missing",
        whole.replace(b'"shape"', b'"shape '): "its header is damaged",
        whole[:-4] + b"\x00\x00\xc0\x7f": "layers.2.bias is not finite",
        b"name: not a model\n": "not a safetensors file",
    }
    for content, message in cases.items():
        (project.folder / "bad").write_bytes(content)
        assert message in project.refusal("eval", "bad", *TEST)
    save_file({"w": np.zeros(2, np.float32)}, project.folder / "bad")
    assert "no built-in Weir model" in project.refusal("eval", "bad", *TEST)
    assert "absent: No such file" in project.refusal("eval", "absent", *TEST)

    (project.folder / "good").write_bytes(whole)
    message = project.refusal("predict", "good", "--inputs", "test-y.npy")
    assert "test-y.npy: 1 values a row, but the model has 20 inputs" in message
