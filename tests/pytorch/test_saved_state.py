"""A script's optimizer and registered objects outlive stops, crashes and the end of the job."""

import gc
import json
import shutil
import signal
import threading

import pytest
import torch
from models import learn, mlp
from torch.optim import SGD, Adam, lr_scheduler

import weir
from tests.harness.processes import wait_for


class Counter:
    def __init__(self, size=1):
        self.counts = torch.zeros(size)

    def state_dict(self):
        return {"counts": self.counts}

    def load_state_dict(self, state):
        self.counts = state["counts"].clone()


@pytest.fixture
def names(job, monkeypatch):
    """Returns a function that gives the calling thread the state directory of a name."""
    own = threading.local()
    read = weir._options.read_options

    def with_state_dir(path):
        gc.collect()  # an earlier optimizer locks its directory for as long as it exists
        options = read(path)
        options.state_dir = str(job.folder / f"state-{own.name}")
        return options

    monkeypatch.setattr("weir.torch._optimizer.read_options", with_state_dir)
    return lambda name: setattr(own, "name", name)


def start(job):
    model = mlp()
    optimizer = job.wrap(Adam(model.parameters(), 0.01), model)
    schedule = lr_scheduler.StepLR(optimizer, 3, 0.9)
    small, large = Counter(), Counter(10**5)
    optimizer.register_state(schedule=schedule, small=small, large=large)

    def step():
        learn(model, optimizer, 0)
        schedule.step()
        small.counts += 1
        large.counts += 1

    def state():
        return {
            "step": optimizer.global_step,
            "rate": optimizer.param_groups[0]["lr"],
            "moments": int(optimizer.state.get(model[0].bias, {}).get("step", 0)),
            "small": int(small.counts[0]),
            "large": int(large.counts[0]),
        }

    return optimizer, step, state


def assert_rate_fits_step(state):
    assert state["rate"] == pytest.approx(0.01 * 0.9 ** (state["step"] // 3))


@pytest.mark.parametrize("disk", ["kept", "lost"])
def test_after_a_crash_the_state_is_that_of_the_last_checkpoint(job, names, disk):
    names("a")
    cluster = job.serve(1, {"checkpoint.every": 10})
    optimizer, step = start(job)[:2]
    for _ in range(15):
        step()
    wait_for(lambda: cluster.events("checkpoint") and list(job.folder.glob("state-a/regi*-*.pt")))
    wait_for(lambda: list(job.folder.glob("state-a/optimizer-*.pt")))
    for shard in cluster.shards:
        cluster.signal(shard, signal.SIGKILL)
    optimizer.__exit__(ValueError, ValueError(), None)
    del optimizer, step

    names("a" if disk == "kept" else "b")
    job.serve(1, {"cluster.worker_timeout": "1s"})
    optimizer, _, state = start(job)
    resumed = state()
    optimizer.close()
    assert resumed["step"] == 10
    assert_rate_fits_step(resumed)
    assert resumed["small"] in (9, 10)
    if disk == "kept":
        assert (resumed["moments"], resumed["large"]) in [(10, 9), (11, 10)]
    else:
        assert (resumed["moments"], resumed["large"]) == (0, 0)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_a_joiner_gets_the_small_state_from_a_live_worker(job, names, mode):
    names("a")
    job.serve(1, {"consistency.mode": mode})
    optimizer, step, _ = start(job)
    for _ in range(20):
        step()
    has_joined = threading.Event()

    def join(_):
        names("b")
        joiner, _, state = start(job)
        with joiner:
            on_joining = state()  # in async, finish() would let the job's step move on
            has_joined.set()
            joiner.finish()
            return on_joining

    (joining,) = job.threads(join, 1)
    with optimizer:
        # In async, this worker's steps would count only half once the joiner is admitted.
        if mode == "async":
            assert has_joined.wait(60)
        while not optimizer.finishing:
            step()
    joined = joining.result(60)
    assert_rate_fits_step(joined)
    assert joined["step"] - 1 <= joined["small"] <= joined["step"] >= 20
    assert (joined["moments"], joined["large"]) == (0, 0)


def test_a_finished_job_is_extended_and_ends_as_an_uninterrupted_one_does(job, names):
    def train(epochs, output):
        names(output)
        cluster = job.serve(1, {"compression.type": "none", "output": output})
        optimizer, step, state = start(job)
        with optimizer:
            for _ in optimizer.sampler(range(20), 2, epochs):
                step()
        cluster.daemons["shard 0"].succeed()
        return state(), cluster.daemons["shard 0"].log

    train(1, "out")
    assert "nothing was trained, because out holds a finished job" in train(1, "out")[1]
    extended, log = train(3, "out")
    assert "nothing was trained" not in log
    assert extended == train(3, "whole")[0]
    assert extended["moments"] == extended["large"] == 30
    torch.testing.assert_close(job.saved(), job.saved("whole/model.safetensors"))
    assert json.loads((job.folder / "out/summary.json").read_text())["samples"] == 60


@pytest.mark.parametrize("stop_after", [25, 30])
def test_a_scheduler_that_steps_once_an_epoch_resumes_at_its_epoch(job, names, stop_after):
    names("a")
    rates = []

    def train(most):
        model = mlp()
        with job.wrap(SGD(model.parameters(), 1e-2), model) as optimizer:
            schedule = lr_scheduler.ExponentialLR(optimizer, 0.5)
            optimizer.register_state(schedule=schedule)
            for _ in range(5):
                for _ in optimizer.sampler(range(10), 1):
                    rates.append(optimizer.param_groups[0]["lr"])
                    learn(model, optimizer, 0)
                    if optimizer.global_step == most:
                        return
                schedule.step()

    job.train(lambda _: names("a") or train(stop_after))
    shutil.rmtree(job.folder / "state-a")
    job.train(lambda _: names("a") or train(None))
    assert rates == pytest.approx([1e-2 * 0.5 ** (step // 10) for step in range(50)])


def test_an_object_without_state_is_refused(job):
    job.serve(1, shards=1)
    model = mlp()
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        with pytest.raises(TypeError, match="best has no state_dict"):
            optimizer.register_state(best=0.5)
