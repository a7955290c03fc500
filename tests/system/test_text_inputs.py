"""Tables with columns of text, .npz files, and labels in other forms."""

import json
import unicodedata

import numpy as np
import pytest

from tables import numbers, predictions, read_model, save_identity, text_of
from tests.harness.paths import ROOT

JOB = """\
model: {layers: [dense: {units: 2}]}
data:
  train: {inputs: train.csv, label_column: kind}
  normalize: standard
training: {epochs: 8, batch_size: 16, optimizer: {type: adam, lr: 0.05}}
cluster: {workers: 2}
output: out
"""
MODEL = "out/model.safetensors"
COLOURS = ["red", "bleu clair", "café", "green"]
HEADER = ["colour", "size", "kind", "town"]


def make_rows(count):
    """The kind depends only on the colour."""
    return [[COLOURS[i % 4], i % 7, "ab"[i % 2], f"town {i % 3}"] for i in range(count)]


def write(project, rows, header=HEADER, name="train.csv"):
    (project.folder / name).write_text(text_of([header, *rows]))


def decomposed(text):
    return unicodedata.normalize("NFD", text)


@pytest.fixture
def table(project):
    (project.folder / "job.yaml").write_text(JOB)
    write(project, make_rows(200))
    return project


def test_text_trains_and_the_model_encodes_new_rows_and_counts_unseen_values(table):
    table.json("run", "job.yaml")
    tensors, metadata = read_model(table.folder / MODEL)
    towns = ["town 0", "town 1", "town 2"]
    assert json.loads(metadata["categories"]) == [sorted(COLOURS), [], towns]
    assert tensors["layers.0.weight"].shape == (2, 8)
    assert table.json("eval", MODEL, "--inputs=train.csv")["accuracy"] == 1

    colours = ["green", " RED ", decomposed("café"), "pink", "pink"]
    write(table, [["town 1", 3, colour] for colour in colours], ["town", "size", "colour"], "new")
    assert [row[0] for row in predictions(table, MODEL, "--inputs=new")[1:4]] == ["b", "a", "a"]
    log = table.weir("predict", MODEL, "--inputs=new").stderr
    assert "in 2 of 5 rows, 'colour' has a value that the training data does not" in log


def test_a_model_of_format_2_still_predicts(table):
    write(table, [[1.5, "red"], [2.5, "café"]], ["size", "colour"])
    rows = predictions(table, ROOT / "tests/fixtures/model-v2.safetensors", "--inputs=train.csv")
    assert [row[0] for row in rows[1:]] == ["b", "a"]
    assert [float(row[1]) for row in rows[1:]] == pytest.approx([0.035918, 0.973971], abs=1e-5)


def test_each_value_is_one_input_and_a_missing_one_follows_the_rule(table):
    path = table.folder / "identity"
    save_identity(path, 4, ["a", "b"], categories=json.dumps([["x", "y", "z"], []]))
    write(table, [["z", 1.5], ["w", 2], ["", 3], ["x", 4]], ["a", "b"])
    expected = [[0, 0, 1, 1.5], [0, 0, 0, 2], [0, 0, 0, 3], [1, 0, 0, 4]]
    assert numbers(table, path, "--inputs=train.csv", "--missing=zero").tolist() == expected
    assert "line 4, column 1 ('a'): the cell is empty" in table.refusal(
        "predict", path, "--inputs=train.csv"
    )


def test_a_large_table_gives_the_same_model_with_and_without_the_cache(table):
    rows = make_rows(150_000)
    for i, row in enumerate(rows):
        row[3] = "NA" if i < 1000 else f"town {i // 500}"
    write(table, rows)
    models = []
    for cache in (True, True, False):
        settings = {"data.missing": "mean", "data.cache": cache, "training": {"steps": 20}}
        table.json("run", "job.yaml", "--restart", settings=settings)
        models.append((table.folder / MODEL).read_bytes())
    assert models[0] == models[1] == models[2]
    assert read_model(table.folder / MODEL)[1]["inputs"] == str(4 + 1 + 298)


def test_all_columns_of_ids_or_free_text_are_named_in_one_message_whose_advice_works(table):
    rows = [[*row, f"P{i}", f"seen on day {i}"] for i, row in enumerate(make_rows(200))]
    write(table, rows, [*HEADER, "id", "note, long"])
    message = table.refusal("check", "job.yaml")
    assert "'id' (200 different values" in message
    assert '`data.ignore_columns`, as in ["id", "note, long"]' in message
    table.json("check", "job.yaml", settings={"data.ignore_columns": ["id", "note, long"]})
    both = {"data.ignore_columns": ["id"], "data.text_columns": ["note, long", "size"]}
    assert table.json("check", "job.yaml", settings=both)["parameters"] == 2 * (4 + 7 + 3 + 200) + 2


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        (["1"] * 150 + ["l.5"], "line 152, column 2 ('size'): 'l.5' is not a number"),
        ([""] * 300 + ["4", "big"], "'size' has a number on line 302 and a word on line 303"),
    ],
)
def test_a_stray_word_among_numbers_does_not_make_them_text(table, sizes, message):
    write(table, [["red", size, "ab"[i % 2], "x"] for i, size in enumerate(sizes)])
    refusal = table.refusal("check", "job.yaml", settings={"data.missing": "zero"})
    assert message in refusal
    assert "data.text_columns" in refusal


@pytest.mark.parametrize(("form", "word"), [("{}%", "'0%'"), ("{}", "'-'"), ("2024-1-{}", "'-'")])
def test_numbers_with_other_signs_are_not_taken_for_text(table, form, word):
    cells = ["-" if i % 7 == 0 and word == "'-'" else form.format(i % 30) for i in range(300)]
    write(table, [["red", cell, "ab"[i % 2], "x"] for i, cell in enumerate(cells)])
    assert f"'size' looks like numbers or dates, but {word} is" in table.refusal(
        "check", "job.yaml"
    )
    table.json("check", "job.yaml", settings={"data.text_columns": ["size"]})


def test_none_among_words_is_a_value(table):
    write(
        table, [[["None", "Mild", "Severe"][i % 3], "ab"[i % 2]] for i in range(30)], ["x", "kind"]
    )
    assert table.json("check", "job.yaml")["parameters"] == 2 * 3 + 2


def test_a_label_in_composed_and_decomposed_form_is_one_class(table):
    labels = ["thé", "café", decomposed("thé"), decomposed("café")]
    write(table, [[i % 2, labels[i % 4]] for i in range(40)], ["x", "kind"])
    table.json("run", "job.yaml")
    assert json.loads(read_model(table.folder / MODEL)[1]["classes"]) == ["café", "thé"]


@pytest.mark.parametrize("form", ["npz", "compressed", "one-hot", "str", "bytes", "big-endian"])
def test_other_forms_of_arrays_give_the_same_weights(project, form):
    settings = {"data.test": None, "training.epochs": 1}
    project.json("run", "job.yaml", settings={**settings, "output": "plain"})
    x, y = (np.load(project.folder / f"train-{name}.npy") for name in "xy")
    names = np.array(["ant", "bee", "cat", "dingo"])[y]
    files = {"inputs": "train-x.npy", "labels": "train-y.npy"}
    if form == "npz":
        np.savez(project.folder / "all.npz", x=x, y=names)
        files = {"inputs": "all.npz:x", "labels": "all.npz:y"}
    elif form == "compressed":
        np.savez_compressed(project.folder / "one.npz", x)
        files["inputs"] = "one.npz"
    else:
        forms = {"one-hot": np.eye(4)[y], "str": names, "bytes": names.astype("S")}
        np.save(project.folder / "train-y.npy", forms.get(form, names.astype(">U9")))
    project.json("run", "job.yaml", settings={**settings, "data.train": files})
    plain, found = (
        read_model(project.folder / out / "model.safetensors") for out in ("plain", "out")
    )
    assert all(np.array_equal(plain[0][name], found[0][name]) for name in plain[0])


def test_arrays_that_cannot_be_used_get_advice_that_works(project):
    def refusal(**files):
        return project.refusal(
            "check", "job.yaml", settings={f"data.train.{k}": v for k, v in files.items()}
        )

    labels = np.load(project.folder / "train-y.npy")
    np.savez(project.folder / "two.npz", x=labels, y=labels)
    np.save(project.folder / "objects.npy", labels.astype(str).astype(object))
    np.save(project.folder / "soft.npy", np.full((1001, 4), 0.25))
    whole = (project.folder / "two.npz").read_bytes()
    (project.folder / "bad.npz").write_bytes(whole[:500] + b"\1" + whole[501:])
    assert "it has the arrays 'x', 'y'; name one after a colon" in refusal(labels="two.npz")
    assert "it has no array 'z'" in refusal(labels="two.npz:z")
    assert "its archive is damaged" in refusal(labels="bad.npz:x")
    assert "astype(str)" in refusal(labels="objects.npy")
    assert "row 0 (counted from 0) is not one-hot" in refusal(labels="soft.npy")
