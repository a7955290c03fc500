"""report.html, as a headless Chromium draws it."""

import json
import os
import signal
import subprocess
from html.parser import HTMLParser

import numpy as np

from tests.harness.processes import wait_for

MARKUP = "</script><img src=x onerror=alert(1)><!-- @SCRIPT@"


class RenderedPage(HTMLParser):
    """The tags, text and plotted series of a page after its script has run."""

    def __init__(self, project, url):
        super().__init__()
        self.tags, self.text, self.series = [], "", {}
        words = ["chromium", "--headless", "--no-sandbox", "--disable-gpu", "--no-proxy-server"]
        words += ["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        words += [f"--user-data-dir={project.folder}/browser", "--dump-dom", url]
        no_bus = {f"DBUS_{kind}_BUS_ADDRESS": "disabled:" for kind in ("SYSTEM", "SESSION")}
        done = subprocess.run(
            words, env=os.environ | no_bus, capture_output=True, text=True, timeout=120
        )
        assert done.returncode == 0, done.stderr
        self.feed(done.stdout)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        given = dict(attributes)
        assert not {"src", "href"} & given.keys()
        if tag == "svg":
            self._chart = given["aria-label"]
        if tag == "polyline":
            points = [point.split(",") for point in given["points"].split()]
            self.series[self._chart, given["data-name"]] = np.array(points, float)

    def handle_data(self, data):
        if self.tags and self.tags[-1] not in ("script", "style"):
            self.text += data + "\n"


def test_the_report_plots_the_history_and_escapes_markup(project):
    project.json("run", "job.yaml", settings={"name": MARKUP, "training.eval_every": 4})
    page = RenderedPage(project, (project.out / "report.html").as_uri())
    lines = map(json.loads, (project.out / "history.jsonl").read_text().splitlines())
    scored = [line for line in lines if line["event"] == "evaluation"]
    assert len(scored) > 5
    for chart, key in (("Loss", "test_loss"), ("Accuracy", "test_accuracy")):
        x, y = page.series[chart, "test"].T
        assert np.corrcoef(x, [line["train_seconds"] for line in scored])[0, 1] > 0.9999
        assert np.corrcoef(y, [line[key] for line in scored])[0, 1] < -0.9999
    sent = "Bytes so far, against dense"
    assert page.series[sent, "dense float32"][-1, 1] < page.series[sent, "pushed"][-1, 1]
    assert ("Throughput", "samples a second") in page.series
    assert ("Staleness, in steps", "greatest") in page.series
    assert "limited the run" in page.text
    assert MARKUP in page.text
    assert "img" not in page.tags


def test_shard_0_serves_a_live_report_with_joins_leaves_and_checkpoints(project):
    cluster = project.cluster({"checkpoint.every": "1s"})
    cluster.start("worker <b>late")
    cluster.await_training(3)
    cluster.signal("worker 0", signal.SIGKILL)
    wait_for(lambda: cluster.events("leave") and cluster.events("checkpoint"))
    page = RenderedPage(project, cluster.daemons["shard 0"].metrics_url())
    assert "running" in page.text
    assert "<b>late" in page.text
    for label in (" join: ", " leave: ", " checkpoint: "):
        assert label in page.text


def test_a_worker_that_has_left_and_the_pause_after_it_are_shown(project):
    cluster = project.cluster({})
    for name in cluster.workers:
        cluster.signal(name, signal.SIGTERM)
    cluster.await_status(lambda status: status.get("paused_seconds", 0) > 2)
    cluster.ask("stop")
    page = RenderedPage(project, (project.out / "report.html").as_uri())
    assert page.text.count("(left)") == 2
    assert "limited the run" in page.text
    x, y = page.series["Workers", "in the job"].T
    # An SVG's y grows downwards, so its greatest value is the interval without workers.
    assert np.ptp(y) > 0
    assert np.ptp(x[y == y.max()]) > 0


def test_a_report_compares_runs_including_one_that_was_killed(project):
    project.json("run", "job.yaml")
    project.json("run", "job.yaml", settings={"output": "killed", "consistency.mode": "async"})
    (project.folder / "killed/summary.json").unlink()
    with (project.folder / "killed/history.jsonl").open("a") as history:
        history.write('{"event":"progr')
    runs = project.json("report", "out", "killed", "-o", "both.html")["runs"]
    assert [run["state"] for run in runs] == ["finished", "unfinished"]
    page = RenderedPage(project, (project.folder / "both.html").as_uri())
    assert {("Loss", "out, test"), ("Loss", "killed, test")} <= page.series.keys()
    assert runs[1]["test_accuracy"] > 0.9
    assert "own files" in project.refusal("report", "out", "-o", "out/summary.json")
    assert "is not a job's output" in project.refusal("report", "out", "nowhere")
