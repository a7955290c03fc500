"""Compares Weir on a CSV file with text inputs with scikit-learn's logistic regression."""

import json
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from bench.support.results_page import make_parser, median_and_range, show_table
from tests.harness.processes import report

FOLDS = 5


def logistic_accuracy(train: Any, test: Any, label: str) -> float:
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer(
        (numbers, make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore"),
    )
    model = make_pipeline(columns, LogisticRegressionCV(max_iter=1000, scoring="accuracy"))
    model.fit(train.drop(columns=label), train[label])
    return float(model.score(test.drop(columns=label), test[label]))


def weir_accuracy(folder: Path, label: str, classes: int) -> float:
    job = {
        "model": {
            "layers": [
                {"dense": {"units": 32, "activation": "relu"}},
                {"dense": {"units": classes}},
            ]
        },
        "data": {
            **{
                part: {"inputs": f"{part}.csv", "label_column": label} for part in ("train", "test")
            },
            "normalize": "standard",
            "missing": "mean",
        },
        "training": {"epochs": 20, "batch_size": 32, "optimizer": {"type": "adam", "lr": 0.001}},
        "cluster": {"workers": 2},
    }
    (folder / "job.yaml").write_text(json.dumps(job))
    return float(report("run", folder / "job.yaml", {})["test_accuracy"])


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("table", type=Path, help="a CSV file with one row on each line")
    parser.add_argument("label", help="the name of the label's column")
    given = parser.parse_args()
    head, *lines = given.table.read_text().splitlines(keepends=True)
    results = []
    for fold in range(FOLDS):
        with tempfile.TemporaryDirectory() as name:
            files = [Path(name, "train.csv"), Path(name, "test.csv")]
            for held_out, file in enumerate(files):
                own = (line for i, line in enumerate(lines) if (i % FOLDS == fold) == held_out)
                file.write_text(head + "".join(own))
            train, test = map(pd.read_csv, files)
            theirs = logistic_accuracy(train, test, given.label)
            ours = weir_accuracy(Path(name), given.label, train[given.label].nunique())
            results.append((100 * theirs, 100 * ours))
    rows = [
        [system, f"{sum(column) / FOLDS:.2f}", median_and_range(column, ".1f")]
        for system, column in zip(["scikit-learn", "Weir"], zip(*results, strict=True), strict=True)
    ]
    show_table("text-table", ["System", "Mean accuracy, %", "By fold"], rows, given.write)


if __name__ == "__main__":
    main()
