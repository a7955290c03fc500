"""Reading .npy and IDX files."""

import gzip
import io
import struct

import numpy as np
import pytest

from tables import save_identity

VALUES = np.arange(24).reshape(4, 2, 3)
IDX_CODES = {"u1": 0x08, "i1": 0x09, "i2": 0x0B, "i4": 0x0C, "f4": 0x0D, "f8": 0x0E}


def npy(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, np.asanyarray(array), version)
    return file.getvalue()


def idx(array):
    kind = array.dtype.str[1:]
    header = struct.pack(f">HBB{array.ndim}I", 0, IDX_CODES[kind], array.ndim, *array.shape)
    return header + array.astype(">" + kind).tobytes()


def values_of(kind):
    """Returns values of this type, with negative numbers and fractions if it can hold them."""
    by_kind = {"b": VALUES % 2, "u": VALUES * 11, "i": VALUES * 9 - 100, "f": VALUES / 4 - 3}
    return by_kind[np.dtype(kind).kind].astype(kind)


def read_by_weir(project, content):
    """Returns the values that Weir reads from `content`, by running an identity model on them."""
    save_identity(project.folder / "same", 6)
    (project.folder / "data").write_bytes(content)
    done = project.weir("predict", "same", "--inputs", "data")
    assert done.returncode == 0, done.stderr
    return np.loadtxt(io.StringIO(done.stdout), delimiter=",", skiprows=1).reshape(VALUES.shape)


@pytest.mark.parametrize("kind", "? u1 i1 u2 i2 u4 i4 u8 i8 f2 f4 f8 >i2 >f4 >f8".split())
def test_npy_of_any_type_and_order_gives_its_values(project, kind):
    array = values_of(kind)
    for content in (npy(array), npy(np.asfortranarray(array), (2, 0)), gzip.compress(npy(array))):
        assert np.array_equal(read_by_weir(project, content), array)


@pytest.mark.parametrize("kind", IDX_CODES)
def test_idx_of_any_type_gives_its_values(project, kind):
    array = values_of(kind)
    for content in (idx(array), gzip.compress(idx(array))):
        assert np.array_equal(read_by_weir(project, content), array)


def inputs_with(value, kind="f4"):
    array = np.zeros((1001, 20), kind)
    array[7, 3] = value
    return npy(array)


def labels_with(value):
    return npy(np.where(np.arange(1001) == 5, value, 0))


PACKED = gzip.compress(inputs_with(0))
BAD_FILES = [
    ("train-x.npy", None, "No such file or directory"),
    ("train-x.npy", b"", "it is empty"),
    ("train-x.npy", inputs_with(0)[:20], "truncated inside its header"),
    ("train-x.npy", inputs_with(0)[:-1], "truncated: its header promises 80080 bytes"),
    ("train-x.npy", inputs_with(0) + b"x", "it goes on after the 1001 rows"),
    ("train-x.npy", PACKED[:-3], "its gzip stream is truncated"),
    ("train-x.npy", PACKED[:-8] + bytes(8), "its gzip stream is damaged"),
    ("train-x.npy", b"\0\0\x77\x01", "not a table, an IDX or a .npy file"),
    ("train-x.npy", b"PK\x03\x04", "a workbook, a zip archive or a damaged .npz"),
    ("train-x.npy", b"\0\0\x0e\x02\xff\xff\xff\xff\0\xff\xff\xff", "its header promises 576 PB"),
    ("train-x.npy", npy(np.zeros((0, 20))), "it has no rows"),
    ("train-x.npy", npy(np.array(["a"])), "it holds strings; save inputs with text as a CSV"),
    ("train-x.npy", inputs_with(np.nan), "row 7, column 3 (counted from 0) is NaN"),
    ("train-x.npy", inputs_with(np.inf, "f2"), "row 7, column 3 (counted from 0) is infinite"),
    (
        "train-x.npy",
        inputs_with(1e300, "f8"),
        "row 7, column 3 (counted from 0) is infinite, or too",
    ),
    ("train-y.npy", labels_with(4), "row 5 (counted from 0) has label 4, but the last layer's 4"),
    ("train-y.npy", labels_with(-1), "row 5 (counted from 0) has label -1"),
    ("train-y.npy", labels_with(0.5), "row 5 (counted from 0) has label 0.5"),
    ("train-y.npy", npy(np.zeros((1001, 4))), "row 0 (counted from 0) is not one-hot"),
    ("test-y.npy", npy(np.zeros(299)), "299 labels for the 300 rows of test-x.npy"),
    ("test-x.npy", npy(np.zeros((300, 21))), "21 values a row, but the model has 20 inputs"),
]


@pytest.mark.parametrize(("name", "content", "cause"), BAD_FILES, ids=[c for *_, c in BAD_FILES])
def test_a_bad_file_gives_a_one_line_error_before_any_training(project, name, content, cause):
    (project.folder / name).unlink()
    if content is not None:
        (project.folder / name).write_bytes(content)
    for command in ("check", "run"):
        assert project.refusal(command, "job.yaml").startswith(f"weir: {name}: {cause}")
    assert not project.out.exists()
