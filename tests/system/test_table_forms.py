"""Tables in the forms that spreadsheets and other programs save.

Each form either gives the same values as the plain CSV file, or an error that says why it cannot.
"""

import csv
import gzip
import json
import unicodedata

import numpy as np
import pandas
import pytest

from tables import numbers, predictions, read_model, save_identity, text_of

NAMES = ["Größe µm", "gene a", "b"]
VALUES = [[1.5, -2, 0.03], [1234.25, 0, 6e-7], [-0.125, 17, 250000], [3, 4.75, -1e12]]
LABELS = ["bénin", "tumour", "tumour", "bénin"]
HEADER = [*NAMES, "state"]
BODY = [[*map(repr, row), label] for row, label in zip(VALUES, LABELS, strict=True)]
ROWS = [HEADER, *BODY]
CLEAN = text_of(ROWS)
COMMAS = [[cell.replace(".", ",") for cell in row] for row in ROWS]
FRAME = pandas.DataFrame(VALUES, columns=NAMES).assign(state=LABELS)

FORMS = {
    "clean": CLEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "semicolons": text_of(ROWS, ";"),
    "tabs": text_of(ROWS, "\t"),
    "pipes": text_of(ROWS, "|"),
    "decimal commas": text_of(COMMAS, ";"),
    "decimal commas and tabs": text_of(COMMAS, "\t"),
    "decimal commas in quotes": text_of(COMMAS),
    "quotes": text_of(ROWS, quoting=csv.QUOTE_ALL),
    "spaces after commas": CLEAN.replace(",", ", "),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": text_of(ROWS, "\t", "\r\n").encode("utf-16"),
    "UTF-16 big-endian": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": text_of(ROWS, ending="\r\n"),
    "CR": text_of(ROWS, ending="\r"),
    "CR CR LF": text_of(ROWS, ending="\r\r\n"),
    "no last line end": CLEAN[:-1],
    "blank rows": "\n" + CLEAN.replace("\n", "\n\n,,,\n \n"),
    "title": "Samples\n" + CLEAN,
    "padded title": "Samples of 2024,,,\n,,,\nBy,the lab,,\n" + CLEAN,
    "title with commas": "Samples, by the lab, 2024\n\n" + CLEAN,
    "sep line": "sep=;\n" + text_of(ROWS, ";"),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "empty column": text_of([[row[0], "", *row[1:]] for row in ROWS]),
    "pandas' index": FRAME.to_csv(),
    "pandas' index, twice": FRAME.reset_index(names="Unnamed: 0").to_csv(),
    "R's write.csv": text_of(
        [["", *HEADER], *([f"s{i}", *row] for i, row in enumerate(BODY))], quoting=csv.QUOTE_ALL
    ),
    "R's write.table": text_of([HEADER, *([i + 1, *row] for i, row in enumerate(BODY))], "\t"),
    "exponents": text_of(
        [HEADER, *([*(f"{float(v):+.8E}" for v in row[:3]), row[3]] for row in BODY)]
    ),
    "thousands": CLEAN.replace("1234.25", '"1,234.25"'),
    "minus sign": CLEAN.replace(",-", ",\u2212"),
}
RENAMED = {
    "other case and spaces": text_of([[" " + NAMES[0].upper(), "Gene_A ", "B", "STATE"], *BODY]),
    "accents apart": unicodedata.normalize("NFD", CLEAN),
    "other order": text_of([row[::-1] for row in ROWS]),
    "bars in a column": text_of(
        [[f"sp|P{i}|x" if i else "id", *row] for i, row in enumerate(ROWS)]
    ),
    "another column": text_of([['say "hi",\nthen go', *row] for row in ROWS]),
}
JOB = """\
model: {layers: [dense: {units: 2}]}
data: {train: {inputs: données.csv, label_column: state}, normalize: maxabs}
training: {steps: 2, batch_size: 2}
compression: {type: none}
output: out
"""


def write(project, content, name="données.csv"):
    (project.folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


@pytest.mark.parametrize("form", FORMS | RENAMED)
def test_predict_reads_the_right_values(project, form):
    write(project, (FORMS | RENAMED)[form])
    save_identity(project.folder / "same", 3, NAMES)
    assert np.array_equal(numbers(project, "same", "--inputs", "données.csv"), np.float32(VALUES))


@pytest.mark.parametrize("form", FORMS)
def test_training_finds_the_same_columns_rows_and_classes(project, form):
    write(project, FORMS[form])
    write(project, JOB, "job.yaml")
    for label in ("state", 3):
        report = project.json("check", "job.yaml", settings={"data.train.label_column": label})
        assert (report["inputs"], report["train_samples"]) == (3, 4)
        assert report["classes"] == ["bénin", "tumour"]


def test_a_file_with_every_quirk_trains_to_the_same_bytes(project):
    write(project, JOB, "job.yaml")
    indexed = [["" if i == 0 else i - 1, *row] for i, row in enumerate(COMMAS)]
    quirky = "Proben;;;;\r\n\r\n" + text_of(indexed, ";", "\r\n", csv.QUOTE_ALL)
    models = []
    for content in (CLEAN, gzip.compress(quirky.encode("cp1252"))):
        write(project, content)
        project.json("run", "job.yaml", "--restart")
        models.append((project.out / "model.safetensors").read_bytes())
    assert models[0] == models[1]
    tensors, metadata = read_model(project.out / "model.safetensors")
    assert json.loads(metadata["columns"]) == NAMES
    assert np.allclose(1 / tensors["input.scale"], np.abs(VALUES).max(0))


@pytest.mark.parametrize("title", ["", "Samples\n"])
@pytest.mark.parametrize(("rows", "delimiter"), [(BODY, ","), (COMMAS[1:], ";"), (BODY[:1], ",")])
def test_without_a_header_the_first_row_is_data(project, title, rows, delimiter):
    write(project, title + text_of(rows, delimiter))
    save_identity(project.folder / "same", 3, NAMES)
    read = numbers(project, "same", "--inputs", "données.csv", "--ignore-columns", "-1")
    assert np.array_equal(read, np.float32(VALUES[: len(rows)]))


ACCENTED = JOB.replace("state", "' état '")
JOB_FORMS = {
    "byte-order mark": ACCENTED.encode("utf-8-sig"),
    "UTF-16": ACCENTED.encode("utf-16"),
    "Windows-1252": ACCENTED.encode("cp1252"),
    "CRLF and blank lines": ACCENTED.replace("\n", "\r\n\r\n"),
    "a title": "# Samples\n---\n" + ACCENTED,
    "quotes, case and exponents": ACCENTED.replace("' état '", '"ÉTAT"').replace(
        "steps: 2", "steps: '2', optimizer: {lr: 1E-3}"
    ),
}


@pytest.mark.parametrize("form", JOB_FORMS)
def test_job_files_are_read_in_other_encodings_and_spellings(project, form):
    write(project, CLEAN.replace("state", "état"))
    write(project, JOB_FORMS[form], "job.yaml")
    report = project.json("check", "job.yaml")
    assert (report["inputs"], report["steps"], report["learning_rate"]) == (3, 2, 0.001)


def test_a_decimal_comma_in_a_job_file_is_refused(project):
    write(project, JOB, "job.yaml")
    assert "0,5" in project.refusal("check", "job.yaml", "--set", "training.clip_norm=0,5")


# Each case has the file, a part of the error, and the flags that resolve the ambiguity, each with
# the values that it gives.
AMBIGUOUS = [
    (
        "a;b\n1,234;5\n7;12,500\n",
        "line 2: '1,234' may have decimals or thousands",
        {"--decimal comma": [[1.234, 5], [7, 12.5]], "--decimal point": [[1234, 5], [7, 12500]]},
    ),
    (
        "a;b\n1.234;5\n",
        "line 2: '1.234' may have decimals or thousands",
        {"--decimal comma": [[1234, 5]], "--decimal point": [[1.234, 5]]},
    ),
    (
        "a;b\n1.234;0,5\n",
        "line 2 has '1.234' and line 2 has '0,5'",
        {"--decimal comma": [[1234, 0.5]]},
    ),
    (
        "0,1\n0.5,2.5\n",
        "may be a header or data",
        {"--header true": [[0.5, 2.5]], "--header false": [[0, 1], [0.5, 2.5]]},
    ),
    (
        "7157,1956,672\n0.5,0.25,1.5\n",
        "may be a header or data",
        {"--header true": [[0.5, 0.25, 1.5]]},
    ),
    ('"","400"\n"7",5\n"3",6\n', "may be a header or data", {"--header true": [[5], [6]]}),
    (
        "a,b\n61,5,170\n72,3,180\n",
        "the header has 2 names",
        {"--header true": [[5, 170], [3, 180]]},
    ),
    ("x,2020\n1,2\n", "may be a header or data", {"--header true": [[1, 2]]}),
    (
        "x\n1,5\n2,25\n",
        "line 1 has one cell and the rows below have two",
        {
            "--decimal comma": [[1.5], [2.25]],
            "--skip-rows 1": [[1, 5], [2, 25]],
            "--header true": [[5], [25]],
        },
    ),
]


@pytest.mark.parametrize(("content", "cause", "ways"), AMBIGUOUS, ids=[a[0] for a in AMBIGUOUS])
def test_an_ambiguous_file_names_the_key_that_settles_it(project, content, cause, ways):
    write(project, content, "x")
    for flags, values in ways.items():
        save_identity(project.folder / "same", len(values[0]))
        refusal = project.refusal("predict", "same", "--inputs", "x")
        assert cause in refusal
        assert flags in refusal
        assert np.array_equal(
            numbers(project, "same", "--inputs", "x", *flags.split()), np.float32(values)
        )


def test_aligned_columns_are_divided_by_runs_of_spaces(project):
    write(project, "   a     b \n 1.5  -2.5 \n10.0     3\n", "x")
    save_identity(project.folder / "same", 2)
    assert numbers(project, "same", "--inputs", "x", "--delimiter", "space").tolist() == [
        [1.5, -2.5],
        [10, 3],
    ]


@pytest.mark.parametrize(
    ("content", "note"),
    [
        ("a,b,state\n1,2,x\n,,\n3,4,y\n,,\n", "skipped 1 row of empty cells"),
        ('a,n,state\n1,",x\n2,",x\n3,,y\n', "a cell in quotes on line 2 goes on"),
        ("a,n,state\nr1,1,2,x\nr2,3,4,y\n", "taken for row names"),
    ],
)
def test_check_notes_where_a_row_or_a_column_may_have_been_dropped(project, content, note):
    write(project, JOB, "job.yaml")
    write(project, content)
    assert (
        note in project.json("check", "job.yaml", settings={"data.ignore_columns": [1]})["notes"][0]
    )


def test_a_point_is_no_thousands_separator_in_a_comma_separated_file(project):
    write(project, JOB, "job.yaml")
    write(project, "a,state\n1.234,x\n2.500,y\n")
    assert "'1.234' is not a number with" in project.refusal(
        "check", "job.yaml", settings={"data.decimal": "comma"}
    )


def test_an_error_in_a_job_suggests_a_job_key_instead_of_a_flag(project):
    write(project, JOB, "job.yaml")
    write(project, "a;state\n1,234;x\n2,345;y\n")
    assert "`data.decimal: comma`" in project.refusal("check", "job.yaml")
    assert project.json("check", "job.yaml", settings={"data.decimal": "comma"})["inputs"] == 1


GOOD = "a,b,state\n1,2,x\n3,4,y\n"
BAD = [
    (
        GOOD + "5,,x\n",
        "line 4, column 2 ('b'): the cell is empty; to go on, say `data.missing: drop`",
    ),
    (GOOD + "NA,1,x\n", "line 4, column 1 ('a'): 'NA' is a missing value"),
    (GOOD + "1,1,\n", "line 4, column 3 ('state'): the cell is empty"),
    (
        GOOD + "\n\n1,2x,x\n",
        "line 6, column 2 ('b'): '2x' is not a number; if the column is no input, list",
    ),
    (GOOD + "1,1e39,x\n", "line 4, column 2 ('b'): '1e39' is infinite, or too large"),
    (GOOD + "1,0x10,x\n", "line 4, column 2 ('b'): '0x10' is not a number"),
    (GOOD + "1,x\n", "line 4 has 2 cells, but the table has 3 columns"),
    (GOOD + "1,2,5,x\n", "line 4 has 4 cells, but the table has 3 columns"),
    (GOOD + '1,2,"x\n', "line 4: a quote is never closed"),
    (GOOD + '1,2,"x\n1,2,"y\n', "line 4, column 3 ('state'): its quote is not closed"),
    (
        GOOD + "1,2,z\n",
        "the last layer has 2 units, but the labels are of 3 classes: 'x', 'y', 'z'",
    ),
    (
        GOOD.replace("state", "stat"),
        "data.label_column: it has no column 'state'; did you mean 'stat'?",
    ),
    (GOOD.replace("b", "state"), "data.label_column: 2 columns are called 'state'"),
    ("1,2,x\n3,4,y\n5,6,x\n", "data.label_column: it has no header, so give an index"),
    (
        "a,state\n1.5,2,x\n3.5,4,y\n",
        "line 1: the header has 2 names, but the rows below have 3 cells",
    ),
    ("a,b,state\n", "it has a header and no rows"),
    ("\n\n", "it has no rows"),
    (GOOD.encode("utf-16")[:-1], "line 3: it is not valid UTF-16LE"),
    (b"\x89PNG\r\n\x1a\n\0\0", "not a table, an IDX or a .npy file"),
]


@pytest.mark.parametrize(("content", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_table_gives_a_one_line_error_with_the_location(project, content, cause):
    write(project, JOB, "job.yaml")
    write(project, content)
    assert project.refusal("check", "job.yaml").startswith(f"weir: données.csv: {cause}")


def test_a_million_columns_are_read_and_a_larger_row_gets_an_error_with_the_limit(project):
    write(project, JOB, "job.yaml")
    by_index = {"data.train.label_column": -1}
    write(project, "".join("1," * (2**20 - 1) + f"{label}\n" for label in (0, 1)))
    assert project.json("check", "job.yaml", settings=by_index)["inputs"] == 2**20 - 1
    write(project, "1," * 2**20 + "1\n")
    assert "limit of 1,048,576 columns" in project.refusal("check", "job.yaml")
    write(project, gzip.compress(b"1" * 2**20) * 2**12)  # 4 GiB without a line end
    assert "line 1: the row is longer than the limit of 64 MiB" in project.refusal(
        "check", "job.yaml"
    )


def test_a_large_table_keeps_its_row_order_and_its_first_error_is_reported(project):
    random = np.random.default_rng(0)
    values = random.normal(size=(60_000, 3)) * 10.0 ** random.integers(-9, 9, (60_000, 3))
    rows = [[f'id "{i}"\n,', *map(repr, row)] for i, row in enumerate(values.tolist())]
    write(project, text_of([["id", *NAMES], *rows]), "x")
    save_identity(project.folder / "same", 3, NAMES)
    read = predictions(project, "same", "--inputs", "x", "--id-column", "id")[1:]
    assert [row[3] for row in read] == [row[0] for row in rows]
    assert np.array_equal(np.float32([row[:3] for row in read]), np.float32(values))
    for row in rows[40_000::50]:
        row[2] = "oops"
    write(project, text_of([["id", *NAMES], *rows]), "x")
    assert "line 80002, column 3" in project.refusal("predict", "same", "--inputs", "x")
