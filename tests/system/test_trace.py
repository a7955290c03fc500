"""The trace file that `--trace FILE` writes."""

import fcntl
import json
from collections import Counter, defaultdict
from itertools import pairwise

import pytest

from tests.harness.processes import wait_for


def timelines(path):
    """Returns the name and the events of each process in the trace."""
    events = defaultdict(list)
    for event in json.loads(path.read_text())[1:]:
        events[event["pid"]].append(event)
    return [(named["args"]["name"], rest) for named, *rest in events.values()]


def test_a_run_has_every_step_of_every_daemon_in_order(project):
    for words in ([], ["--restart"]):  # the second run's trace replaces the first
        summary = project.json("run", "job.yaml", "--trace", "a trace.json", *words)
    found = timelines(project.folder / "a trace.json")
    assert sorted(name for name, _ in found) == ["shard 0", "shard 1", "worker 0", "worker 1"]
    workers = {f"worker {each['name']}": each for each in summary["workers"]}
    for name, events in found:
        spans = [event for event in events if event["ph"] == "X"]
        assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(spans))
        counts = Counter(span["name"] for span in spans)
        if name not in workers:
            assert counts["publish"] >= summary["steps"]
            continue
        assert counts["compute"] == workers[name]["steps"] <= counts["release"]
        computed = sum(span["dur"] for span in spans if span["name"] in ("compute", "evaluate"))
        assert computed / 1e6 == pytest.approx(workers[name]["compute_seconds"], rel=0.2)


def test_daemons_share_a_trace_that_stays_valid_after_a_kill_and_a_held_lock(project):
    path = project.folder / "trace.json"
    name = 'a"\\{0}'
    cluster = project.cluster({}, start=False)
    for daemon in cluster.shards + cluster.workers[:1]:
        cluster.start(daemon, f"--trace={path}")
    odd = project.start("worker", f"--name={name}", f"--trace={path}", settings=cluster.settings)
    cluster.await_training(2)
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        cluster.await_training(2, steps=200)
    wait_for(lambda: path.read_text().count("process_name") == 4)
    odd.popen.kill()
    cluster.await_training(1)
    assert cluster.ask("stop").returncode == 0
    cluster.finish()
    found = dict(timelines(path))
    assert f"worker {name}" in found
    assert any(f"lost worker {name}" in event["name"] for event in found["shard 0"])


@pytest.mark.parametrize("harm", ["cut short", "replaced", "locked"])
def test_a_daemon_warns_and_trains_if_its_trace_is_damaged_or_locked(project, harm):
    path = project.folder / "trace.json"
    project.json("run", "job.yaml", f"--trace={path}", settings={"output": "earlier"})
    harmed = {"cut short": path.read_text()[:-20], "replaced": "notes"}.get(harm, path.read_text())
    path.write_text(harmed)
    cluster = project.cluster({"training.epochs": 1}, start=False)
    with path.open() as file:
        fcntl.flock(file, fcntl.LOCK_EX if harm == "locked" else fcntl.LOCK_UN)
        for name in cluster.shards + cluster.workers:
            cluster.start(name, f"--trace={path}")
        assert cluster.finish()["state"] == "finished"
    assert all(daemon.log.count(str(path)) == 1 for daemon in cluster.daemons.values())
    assert path.read_text() == harmed


@pytest.mark.parametrize(
    ("path", "cause"),
    [("job.yaml", "is not a trace"), ("no/trace.json", "No such file"), (".", "Is a directory")],
)
def test_a_trace_replaces_no_other_file(project, path, cause):
    before = (project.folder / "job.yaml").read_text()
    assert cause in project.refusal("run", "job.yaml", "--trace", path)
    assert (project.folder / "job.yaml").read_text() == before
