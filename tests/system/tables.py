"""Helpers to write small tables, and to see which values Weir reads from them."""

import csv
import io
import json

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file


def save_identity(path, width, columns=(), **metadata):
    """Writes a model whose outputs equal its inputs."""
    tensors = {
        "layers.0.weight": np.eye(width),
        "layers.0.bias": np.zeros(width),
        "input.shift": np.zeros(1),
        "input.scale": np.ones(1),
    }
    metadata = {"format": "weir", "format_version": "1", "loss": "mse", **metadata}
    metadata["inputs"], metadata["columns"] = str(width), json.dumps(list(columns))
    metadata["layers"] = json.dumps([{"dense": {"units": width}}])
    save_file({name: values.astype("f4") for name, values in tensors.items()}, path, metadata)


def text_of(rows, delimiter=",", ending="\n", quoting=csv.QUOTE_MINIMAL):
    file = io.StringIO()
    csv.writer(file, delimiter=delimiter, lineterminator=ending, quoting=quoting).writerows(rows)
    return file.getvalue()


def predictions(project, *words):
    """Returns the rows that `weir predict` prints, including the header."""
    done = project.weir("predict", *words)
    assert done.returncode == 0, done.stderr
    return list(csv.reader(io.StringIO(done.stdout)))


def numbers(project, *words):
    return np.array(predictions(project, *words)[1:], "f4")


def read_model(path):
    with safe_open(path, "numpy") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, file.metadata()
