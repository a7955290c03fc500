"""Jobs on tables: labels, missing values, several files, validation and `init_from`."""

import json

import numpy as np
import pytest

from tables import predictions, read_model, text_of

JOB = """\
model:
  layers: [dense: {units: 16, activation: tanh}, dense: {units: 3}]
data:
  train: {inputs: train.csv, label_column: kind, id_column: id, ignore_columns: [note]}
  test: {inputs: test.csv}
  normalize: standard
training: {epochs: 5, batch_size: 8, optimizer: {type: adam, lr: 0.02}}
cluster: {servers: 2, workers: 2}
output: out
"""
CLASSES = ["-1", "=cmd()", "b;@x"]
HEADER = ["id", "u", "kind", "v", "note", "flat"]
MODEL = "out/model.safetensors"


def make_rows(count, seed, noise=0.3):
    random = np.random.default_rng(seed)
    rows = []
    for i in range(count):
        u, v = np.array([[0, 0], [2, 0], [0, 2]])[i % 3] + noise * random.normal(size=2)
        rows.append([f"{i:04}", f"{100 + u:.4f}", CLASSES[i % 3], f"{v:.4f}", "n/a", "7"])
    return rows


def write(project, name, rows, header=HEADER):
    (project.folder / name).write_text(text_of([header, *rows]))


@pytest.fixture
def table(project):
    (project.folder / "job.yaml").write_text(JOB)
    write(project, "train.csv", make_rows(150, 1))
    write(project, "test.csv", [row[::-1] for row in make_rows(30, 2)], HEADER[::-1])
    return project


def test_text_labels_train_and_are_predicted_with_spreadsheet_formulas_escaped(table):
    summary = table.json("run", "job.yaml")
    assert summary["test_accuracy"] == 1
    tensors, metadata = read_model(table.folder / MODEL)
    assert json.loads(metadata["columns"]) == ["u", "v", "flat"]
    assert json.loads(metadata["classes"]) == CLASSES
    train = np.float32([[row[1], row[3], row[5]] for row in make_rows(150, 1)])
    assert np.allclose(tensors["input.shift"], train.mean(0))
    assert tensors["input.scale"][2] == 1
    assert table.json("eval", MODEL, "--inputs", "test.csv")["loss"] == pytest.approx(
        summary["test_loss"]
    )

    ids = ["007", "=1+1", " +A1", "x\t@y", "-5", 'a,"b"']
    write(
        table, "new.csv", [[name, *row[1:]] for name, row in zip(ids, make_rows(6, 3), strict=True)]
    )
    header, *rows = predictions(table, MODEL, "--inputs", "new.csv", "--id-column", "ID")
    assert header == ["prediction", "id", "prob_-1", "prob_=cmd()", "prob_b;'@x"]
    assert [row[0] for row in rows] == ["-1", "'=cmd()", "b;'@x"] * 2
    assert [row[1] for row in rows] == ["007", "'=1+1", "' +A1", "x\t'@y", "-5", 'a,"b"']

    write(table, "new.csv", [["1", "1", "-1", "1", "", "1"], ["2", "1", "new", "1", "", "1"]])
    assert "new.csv: line 3: the model has not seen the class 'new'" in table.refusal(
        "eval", MODEL, "--inputs", "new.csv"
    )
    write(table, "new.csv", [["1", "2"]], ["u", "w"])
    assert "lacks 2 of the model's 3 columns: 'v', 'flat'" in table.refusal(
        "predict", MODEL, "--inputs", "new.csv"
    )


def train_model(project, settings=None):
    """Trains from the start, and returns the bytes of the model file."""
    project.json("run", "job.yaml", "--restart", settings=settings)
    return (project.folder / MODEL).read_bytes()


def test_several_files_and_a_file_of_labels_train_as_one_file_does(table):
    whole = train_model(table)
    rows = make_rows(150, 1)
    (table.folder / "a [b]").mkdir()
    write(table, "a [b]/part-1.csv", rows[:70])
    write(table, "a [b]/part-2.csv", [row[::-1] for row in rows[70:]], HEADER[::-1])
    assert train_model(table, {"data.train.inputs": "a [b]/part-*.csv"}) == whole
    assert "none-*.csv: no file matches" in table.refusal(
        "check", "job.yaml", settings={"data.train.inputs": "none-*.csv"}
    )

    write(table, "x.csv", [[r[0], r[1], r[3], r[5]] for r in rows], ["id", "u", "v", "flat"])
    write(table, "y.csv", [[r[0], r[2]] for r in rows], ["id", "kind"])
    apart = {
        "data.train": {"inputs": "x.csv", "labels": "y.csv", "id_column": "id"},
        "data.test.label_column": "kind",
    }
    assert train_model(table, apart) == whole
    write(table, "y.csv", [[r[0], r[2]] for r in rows[::-1]], ["id", "kind"])
    assert "it has the id '0149' where x.csv has '0000'" in table.refusal(
        "check", "job.yaml", settings=apart
    )


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["0", "1.0", "2"], []),
        (["10", "9", "1e2"], ["9", "10", "1e2"]),
        (["250.10", "250.1", "99"], ["99", "250.1", "250.10"]),
        (["b", "None", "a"], ["None", "a", "b"]),
    ],
)
def test_numeric_labels_are_output_indexes_if_they_fit_and_otherwise_class_names(
    table, labels, classes
):
    write(
        table, "train.csv", [[*r[:2], labels[i % 3], *r[3:]] for i, r in enumerate(make_rows(9, 1))]
    )
    assert table.json("check", "job.yaml", settings={"data.test": None})["classes"] == classes


@pytest.mark.parametrize("rule", ["mean", "zero", "drop"])
def test_training_and_predict_fill_or_drop_missing_values_by_the_jobs_rule(table, rule):
    rows = make_rows(150, 1)
    present = np.float32([row[3] for row in rows[2:-1]])
    rows[0][3], rows[1][3], rows[-1][2] = "", "NA", ""
    write(table, "train.csv", rows)
    report = table.json("check", "job.yaml", settings={"data.missing": rule})
    assert report["train_samples"] == (147 if rule == "drop" else 149)
    assert f"dropped {3 if rule == 'drop' else 1} of 150 rows" in report["notes"][-1]
    train_model(table, {"data.missing": rule})
    tensors, _ = read_model(table.folder / MODEL)
    mean = present.sum() / (149 if rule == "zero" else 147)
    assert tensors["input.shift"][1] == pytest.approx(mean)

    filled = repr(float(present.mean())) if rule == "mean" else "0"
    write(
        table,
        "new.csv",
        [["a", "100", "", "7"], ["b", "100", filled, "7"], ["c", "", "", ""]],
        ["id", "u", "v", "flat"],
    )
    _, gap, full, last = predictions(table, MODEL, "--inputs", "new.csv", "--id-column", "id")
    if rule == "drop":
        assert (gap, last) == (["", "a", "", "", ""], ["", "c", "", "", ""])
    else:
        assert np.allclose(np.float32(gap[2:]), np.float32(full[2:]), atol=1e-5)
    assert "line 2, column 3 ('v')" in table.refusal(
        "predict", MODEL, "--inputs", "new.csv", "--missing", "error"
    )


def test_regression_and_autoencoders_predict_in_the_units_of_the_file(table):
    common = {
        "model.loss": "mse",
        "training.epochs": 40,
        "data.test": None,
        "training.schedule.type": "linear",
        "compression.type": "none",
    }
    rows = make_rows(150, 1)
    write(
        table,
        "train.csv",
        [[r[1], r[3], 2 * float(r[3]) + 1, 100 - float(r[1])] for r in rows],
        ["u", "v", "p", "q"],
    )
    table_values = np.loadtxt(table.folder / "train.csv", delimiter=",", skiprows=1)
    train_model(
        table,
        {
            **common,
            "model.layers.1.dense.units": 2,
            "data.train": {"inputs": "train.csv", "label_column": ["q", "p"]},
        },
    )
    header, *read = predictions(table, MODEL, "--inputs", "train.csv")
    assert header == ["prediction_q", "prediction_p"]
    assert np.abs(np.float32(read) - table_values[:, [3, 2]]).mean() < 0.1

    train_model(
        table,
        {
            **common,
            "model.layers.1.dense.units": 4,
            "data.train": {"inputs": "train.csv", "labels": "inputs"},
        },
    )
    header, *read = predictions(table, MODEL, "--inputs", "train.csv")
    assert header == [f"prediction_{name}" for name in "uvpq"]
    assert np.abs(np.float32(read) - table_values).mean() < 0.1
    assert table.json("eval", MODEL, "--inputs", "train.csv")["loss"] < 0.01


def test_a_label_that_is_given_by_its_index_is_found_by_its_name_in_other_files(table):
    summary = table.json("run", "job.yaml", settings={"data.train.label_column": 2})
    assert summary["test_accuracy"] == 1


def test_inputs_and_labels_that_may_be_misaligned_get_an_error_or_a_note(table):
    apart = {"data": {"train": {"inputs": "x.csv", "labels": "y.csv"}}}
    (table.folder / "x.csv").write_text("a,b\n1,2\n3,4\n,\n5,6\n")
    (table.folder / "y.csv").write_text('y\n1\n""\n0\n1\n')
    assert "rows of empty cells are not where" in table.refusal("check", "job.yaml", settings=apart)
    (table.folder / "x.csv").write_text(",a,b\n0,1,2\n1,3,4\n2,5,6\n")
    (table.folder / "y.csv").write_text(",y\n2,1\n0,0\n1,1\n")
    assert "row names differ" in table.json("check", "job.yaml", settings=apart)["notes"][-1]


def test_normalisation_never_sees_the_validation_rows(table):
    rows = make_rows(30, 1)
    for i, row in enumerate(rows):
        # Each of these rows has a bit of its own, so the column's sum shows which were used.
        row[5] = str(2 ** (i // 3)) if i % 3 == 0 else "0"
    write(table, "train.csv", rows)
    summary = table.json("run", "job.yaml", settings={"data.validation_split": 0.5})
    assert summary["samples"] == 5 * 15
    assert {"validation_loss", "validation_accuracy"} <= summary.keys()
    total = read_model(table.folder / MODEL)[0]["input.shift"][2] * 15
    assert round(total).bit_count() == 5


OVERFIT = {
    "model.layers.0.dense.units": 200,
    "data.validation": {"inputs": "valid.csv"},
    "training.epochs": 300,
    "training.early_stopping": {"patience": 3},
    "checkpoint.every": 4,
}


def evaluations(project):
    lines = map(json.loads, (project.out / "history.jsonl").read_text().splitlines())
    return [line for line in lines if line["event"] == "evaluation"]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_early_stopping_leaves_the_best_weights_in_the_model_file(table, mode):
    write(table, "train.csv", make_rows(60, 1, noise=1.5))
    write(table, "valid.csv", make_rows(90, 3, noise=1.5))
    settings = {**OVERFIT, "consistency.mode": mode}
    summary = table.json("run", "job.yaml", settings=settings)
    assert (summary["state"], summary["stop_reason"]) == ("finished", "early_stopping")
    best = min(evaluations(table), key=lambda line: line["validation_loss"])
    assert best == evaluations(table)[-4]
    assert (summary["best_step"], summary["validation_loss"]) == (
        best["steps"],
        best["validation_loss"],
    )
    for name, key in (("valid.csv", "validation_loss"), ("test.csv", "test_loss")):
        assert table.json("eval", MODEL, "--inputs", name)["loss"] == pytest.approx(summary[key])
    assert "raise its patience" in table.refusal("run", "job.yaml", settings=settings)

    (table.out / "best.safetensors").rename(table.folder / "aside")
    assert "no best.safetensors" in table.refusal("run", "job.yaml", settings=settings)
    (table.folder / "aside").rename(table.out / "best.safetensors")

    settings["training.early_stopping"] = {"patience": 8}
    longer = table.json("run", "job.yaml", settings=settings)
    assert longer["steps"] == longer["best_step"] + 8 * 4
    assert longer["validation_loss"] <= summary["validation_loss"]
    if mode == "sync":
        assert (table.folder / MODEL).read_bytes() == train_model(table, settings)


@pytest.mark.parametrize("compression", ["threshold", "none"])
def test_init_from_keeps_the_weights_normalisation_columns_and_classes(table, compression):
    train_model(table)
    (table.folder / MODEL).rename(table.folder / "first")
    first, first_metadata = read_model(table.folder / "first")
    write(
        table, "train.csv", [row[::-1] for row in make_rows(60, 5)[::3]], HEADER[::-1]
    )  # one class
    settings = {
        "model.init_from": "first",
        "training.optimizer.lr": 1e-6,
        "compression.type": compression,
    }
    train_model(table, settings)
    tensors, metadata = read_model(table.folder / MODEL)
    assert all(np.allclose(tensors[name], first[name], atol=1e-4) for name in first)
    assert not np.array_equal(tensors["layers.1.weight"], first["layers.1.weight"])
    assert metadata.items() > first_metadata.items()
    assert table.json("run", "job.yaml", settings={**settings, "training.epochs": 6})["steps"] == 12

    def refusal(more):
        return table.refusal("check", "job.yaml", settings={**settings, **more})

    assert "first has other layers" in refusal({"model.layers.0.dense.units": 5})
    (table.out / "best.safetensors").write_bytes((table.folder / "first").read_bytes())
    for own in (MODEL, "out/best.safetensors"):
        assert "is the job's own output" in refusal({"model.init_from": own})
    write(table, "train.csv", [["1", "1", "new", "1", "", "1"]])
    assert "has not seen the class 'new'" in refusal({})


@pytest.mark.parametrize(
    ("scaling", "epochs", "batch", "rate"),
    [
        ("strong", 5, 8, 0.02),
        ("weak", 40, 8, 0.02),
        ({"batch": "linear", "lr": "linear"}, 5, 64, 0.16),
        ({"mode": "weak", "batch": "sqrt", "lr": "sqrt"}, 40, 23, 0.02 * 8**0.5),
        ({"batch": "cbrt"}, 5, 16, 0.02),
    ],
)
def test_check_prints_the_values_that_a_scaling_rule_gives(table, scaling, epochs, batch, rate):
    settings = {"training.scaling": scaling, "cluster.workers": 8}
    report = table.json("check", "job.yaml", settings=settings)
    assert (report["epochs"], report["batch_size"]) == (epochs, batch)
    assert report["learning_rate"] == pytest.approx(rate)
    assert report["steps"] == epochs * -(-150 // (8 * batch))
    assert f"{epochs} epochs in all" in table.weir("check", "job.yaml", settings=settings).stdout
