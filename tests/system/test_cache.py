"""The cache of parsed data files."""

import fcntl
import json
import os
import subprocess

import numpy as np
import pytest

from tables import numbers, save_identity
from tests.harness.paths import WEIR

VALUES = np.random.default_rng(0).integers(1000, 9999, (30_000, 8))


@pytest.fixture
def large(project):
    np.savetxt(project.folder / "x.csv", VALUES, "%d", ",")
    save_identity(project.folder / "same", 8)
    return project


def read(project, *flags):
    return numbers(project, "same", "--inputs", "x.csv", "--cache", "cache", *flags)


def entries(project):
    return sorted((project.folder / "cache").iterdir())


def test_a_second_load_uses_the_cache_entry_unless_it_is_stale_or_truncated(large):
    assert np.array_equal(read(large), VALUES)
    (entry,) = entries(large)
    assert entry.stat().st_mode & 0o777 == 0o600
    with entry.open("r+b") as file:
        file.write(np.float32(-1).tobytes())
    assert read(large)[0, 0] == -1

    # An entry ends with the id of the boot that wrote it. Another id simulates a power loss.
    with entry.open("r+b") as file:
        file.seek(-8, os.SEEK_END)
        file.write(b"other id")
    assert np.array_equal(read(large), VALUES)
    os.truncate(entry, 1000)
    assert np.array_equal(read(large), VALUES)


def test_a_change_of_the_source_is_seen_even_with_the_same_size_and_time(large):
    read(large)
    source = large.folder / "x.csv"
    before = source.stat()
    with source.open("r+b") as file:
        file.write(b"4242")
    os.utime(source, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read(large)[0, 0] == 4242
    assert len(read(large, "--skip-rows", "1")) == len(VALUES) - 1
    assert len(entries(large)) == 2

    source.rename(large.folder / "y.csv")
    (large.folder / "cache" / "left.weir-part").touch()
    (large.folder / "cache" / "mine.txt").touch()
    numbers(large, "same", "--inputs", "y.csv", "--cache", "cache")
    assert sorted(entry.suffix for entry in entries(large)) == [".txt", ".weir-data"]


def start(project, prefix=()):
    words = [*prefix, WEIR, "predict", "same", "--inputs", "x.csv", "--cache", "cache"]
    return subprocess.Popen(
        words, cwd=project.folder, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )


def succeed(process):
    """Returns the process's standard output and standard error."""
    output, log = process.communicate(timeout=60)
    assert process.returncode == 0, log
    return output, log


def test_concurrent_readers_share_one_entry_even_if_its_first_writer_dies(large):
    expected = succeed(start(large))
    (entry,) = entries(large)
    with entry.rename(entry.with_suffix(".weir-part")).open() as half_made:
        fcntl.flock(half_made, fcntl.LOCK_EX)
        readers = [start(large) for _ in range(6)]
        with pytest.raises(subprocess.TimeoutExpired):
            readers[0].communicate(timeout=0.5)
    assert list(map(succeed, readers)) == [expected] * 6
    assert entries(large) == [entry]


def test_an_unusable_cache_causes_only_a_warning(large):
    (large.folder / "cache").touch()
    output, log = succeed(start(large))
    assert "the data cache cannot be used" in log
    (large.folder / "cache").unlink()
    full_disk = ["bash", "-c", 'trap "" XFSZ; ulimit -f 100; exec "$@"', "-"]
    again, log = succeed(start(large, full_disk))
    assert "File too large" in log
    assert (again, entries(large)) == (output, [])
    assert output.count("\n") == len(VALUES) + 1


def test_a_job_trains_on_cached_data_larger_than_its_memory_limit(project):
    rows, width = 4096, 2**16  # 1 GiB, nearly all of it a hole in the file
    np.lib.format.open_memmap(project.folder / "x.npy", "w+", "f4", (rows, width))[:8] = 1
    np.save(project.folder / "y.npy", np.zeros(rows, "u1"))
    job = {
        "model": {"layers": [{"dense": {"units": 2}}]},
        "data": {"train": {"inputs": "x.npy", "labels": "y.npy"}, "cache": "cache"},
        "training": {"steps": 5, "threads": 1},
    }
    (project.folder / "job.yaml").write_text(json.dumps(job))
    limit = ["prlimit", f"--data={900 << 20}", f"--stack={1 << 20}"]
    assert project.start("run", prefix=limit).wait() == 0
    uncached = project.start("check", settings={"data.cache": False}, prefix=limit)
    assert uncached.wait() == 2
    assert "do not fit in memory" in uncached.log
    for entry in entries(project):
        entry.unlink()
