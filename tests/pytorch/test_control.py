"""Scripts log values, end the job, and keep one leader."""

import json
import math
import re
import subprocess
import time

import pytest
import torch
from models import assert_equal, learn, mlp
from torch.optim import SGD
from torch.utils.data import DataLoader

from tests.harness.cluster import scrape
from tests.harness.paths import WEIR
from tests.harness.processes import wait_for


def test_sync_workers_see_the_same_mean_of_logged_values_at_each_step(job):
    def work(index):
        model, seen = mlp(), []
        with job.wrap(SGD(model.parameters()), model) as optimizer:
            for step in range(30):
                optimizer.log(loss=torch.tensor([step + index - 1.0]))
                optimizer.log(loss=step + index + 1)
                if index == 2 and step % 10 == 0:
                    optimizer.log(**{"held out": step})
                learn(model, optimizer, 0)
                seen.append(optimizer.metrics)
            optimizer.log(last=index)
        return seen, optimizer.metrics["last"]

    expected = [{"loss": step + 1, "held out": step // 10 * 10} for step in range(30)]
    assert job.train(work, 3) == [(expected, 1)] * 3
    assert job.summary["logged"] == {"loss": 30, "held out": 20, "last": 1}
    assert job.summary["train_loss"] == 30


def test_logged_values_reach_the_status_prometheus_the_history_and_the_report(job):
    name = 'a "b"</script>\n'
    cluster = job.serve(1, {"consistency.mode": "async"})
    model = mlp()
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        optimizer.log(loss=0.25, broken=math.nan, **{name: 3})
        learn(model, optimizer, 0)
        status = cluster.await_status(lambda status: "logged" in status)
        assert status["logged"] == {"loss": 0.25, "broken": None, name: 3}
        assert re.search(
            r"loss 0.25.*\n(.*\n)*logged: a \"b\".* 3, broken nan", job.weir("status").stdout
        )
        url = cluster.daemons["shard 0"].metrics_url()
        metrics = wait_for(lambda: "weir_loss" in (found := scrape(url)) and found)
        assert metrics["weir_loss"] == metrics['weir_logged{name="loss"}'] == 0.25
        assert metrics[r'weir_logged{name="a \"b\"</script>\n"}'] == 3
        wait_for(lambda: any(line.get("train_loss") == 0.25 for line in cluster.events("progress")))
    cluster.finish()
    assert cluster.events("end")[0]["logged"][name] == 3
    subprocess.run([WEIR, "report", "out", "-o", "report.html"], cwd=job.folder, check=True)
    page = (job.folder / "report.html").read_text()
    assert json.dumps(name).replace("<", "\\u003c") + ":3" in page


@pytest.mark.parametrize(
    ("values", "error", "message"),
    [
        ({"x": "1"}, TypeError, "x must be a number"),
        ({"x": torch.zeros(2)}, TypeError, r"one-element tensor, not \[2\]"),
        ({"x" * 129: 1}, ValueError, "1 to 128 bytes"),
        ({str(i): i for i in range(65)}, ValueError, "keeps 64 names"),
    ],
)
def test_a_value_that_cannot_be_logged_is_refused(job, values, error, message):
    job.serve(1, shards=1)
    model = mlp()
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        with pytest.raises(error, match=message):
            optimizer.log(**values)


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
def test_finish_ends_every_sampler_and_every_other_loop(job, mode):
    def work(index):
        model = mlp()
        with job.wrap(SGD(model.parameters()), model) as optimizer:
            batches = optimizer.sampler(range(10**6), 4)
            for _ in batches if index < 2 else iter(lambda: optimizer.finishing, True):
                learn(model, optimizer, 0)
                time.sleep(0.002)
                if index == 1 and optimizer.global_step >= 20:
                    optimizer.finish("no longer improving")
            assert optimizer.finishing
            assert not list(batches)
        return model

    for model in job.train(work, 3, {"consistency.mode": mode}):
        assert_equal(model, job.saved())
    assert 20 <= job.summary["steps"] <= (21 if mode == "sync" else 60)
    ending = [job.summary[key] for key in ("state", "stop_cause", "stop_reason")]
    assert ending == ["finished", "script_finished", "no longer improving"]
    assert "unused" not in job.cluster.daemons["shard 0"].log


def test_a_leader_that_closes_first_stays_the_only_leader(job):
    def work(_):
        model = mlp()
        with job.wrap(SGD(model.parameters()), model) as optimizer:
            seen = {optimizer.is_leader}
            for _ in range(1 if optimizer.is_leader else 30):
                learn(model, optimizer, 0)
                seen.add(optimizer.is_leader)
        return sorted(seen | {optimizer.is_leader})

    assert sorted(job.train(work, 3)) == [[False], [False], [True]]


@pytest.mark.parametrize("same", [True, False])
def test_workers_with_identical_batches_get_one_warning(job, same):
    def work(index):
        model = mlp()
        with job.wrap(SGD(model.parameters()), model) as optimizer:
            for step in range(3):
                learn(model, optimizer, step, 0 if same else index)

    job.train(work, 3)
    assert job.cluster.daemons["shard 0"].log.count("identical batches") == same


def test_the_sampler_is_refused_in_place_of_a_sampler_of_single_rows(job):
    job.serve(1, shards=1)
    model = mlp()
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        sampler = optimizer.sampler(range(8), 4)
        with pytest.raises(TypeError, match="as batch_sampler=, and not as sampler="):
            next(iter(DataLoader(range(8), sampler=sampler)))
        assert len(next(iter(DataLoader(torch.arange(8), None, sampler=sampler)))) == 4
