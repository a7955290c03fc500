"""The sampler, the job's progress, and workers that join and leave."""

import shutil
import threading
from collections import Counter
from itertools import islice

import pytest
from models import assert_equal, learn, loss, mlp
from torch.optim import SGD
from torch.utils.data import DataLoader

import weir


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
def test_each_epoch_uses_each_sample_once_despite_accumulation_and_a_peek(job, mode):
    def work(_):
        model, epochs = mlp(), []
        with job.wrap(SGD(model.parameters()), model) as optimizer:
            loader = DataLoader(range(101), batch_sampler=optimizer.sampler(range(101), 4))
            next(iter(loader))
            for _ in range(3):
                epochs.append([])
                for count, rows in enumerate(loader, 1):
                    loss(model, count).backward()
                    epochs[-1] += rows.tolist()
                    if count % 3 == 0:
                        optimizer.step()
                        optimizer.zero_grad()
                optimizer.step()
        assert optimizer.progress == 1
        return epochs

    epochs = [
        first + second
        for first, second in zip(*job.train(work, 2, {"consistency.mode": mode}), strict=True)
    ]
    assert [sorted(rows) for rows in epochs] == [list(range(101))] * 3
    assert epochs[0] != epochs[1]
    assert (job.summary["samples"], job.summary["epoch"]) == (303, 3)


def test_sync_workers_agree_on_progress_and_end_with_the_same_bits_in_every_run(job):
    def work(_):
        model, seen = mlp(width=1100), []
        with job.wrap(SGD(model.parameters()), model) as optimizer:
            sampler = optimizer.sampler(range(100), 5, epochs=2)
            assert len(sampler) == 20
            for batch in sampler:
                seen.append((optimizer.global_step, optimizer.progress))
                learn(model, optimizer, *batch)
        assert seen == [(step, step / 20) for step in range(20)]
        return model

    first = job.train(work, 2)[0]
    shutil.rmtree(job.folder / "out")
    assert_equal(job.train(work, 2)[0], first)


def test_loops_that_stop_at_the_loaders_length_get_every_epoch_and_no_batch_of_one(job):
    def work(_):
        model, epochs = mlp(), []
        with job.wrap(SGD(model.parameters()), model) as optimizer:
            sampler = optimizer.sampler(range(81), 4)
            for _ in range(3):
                epochs.append(
                    [learn(model, optimizer, 0) or batch for batch in islice(sampler, len(sampler))]
                )
        return epochs

    for first, second in zip(*job.train(work, 2), strict=True):
        assert (len(first), len(second), min(map(len, first + second))) == (11, 11, 2)
        assert sorted(row for batch in first + second for row in batch) == list(range(81))


@pytest.mark.parametrize("taken", [5, 17, 19])
def test_batches_that_a_loader_read_ahead_of_a_break_come_in_the_next_pass(job, taken):
    job.serve(1)
    model, passes = mlp(), []
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        sampler = optimizer.sampler(range(20), 1)
        loader = DataLoader(range(20), batch_sampler=sampler, num_workers=1, prefetch_factor=4)
        for most in (taken, None, None):
            passes.append([learn(model, optimizer, 0) or int(row) for row in islice(loader, most)])
    assert sorted(passes[0] + passes[1]) == sorted(passes[2]) == list(range(20))


def test_a_bf16_script_may_take_many_batches_before_one_backward_pass(job):
    job.serve(1)
    model = mlp().bfloat16()
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        batches = iter(optimizer.sampler(range(20), 1))
        while losses := [loss(model, *batch) for batch in islice(batches, 10)]:
            sum(losses).backward()
            optimizer.step()
    assert job.cluster.finish()["samples"] == 20


def test_a_late_joiner_gets_the_weights_and_the_jobs_progress(job):
    job.serve(1)
    model, rows = mlp(), []
    optimizer = job.wrap(SGD(model.parameters()), model)
    batches = iter(optimizer.sampler(range(4000), 4))
    for batch in islice(batches, 100):
        learn(model, optimizer, 0)
        rows += batch

    def join(_):
        own, taken = mlp(seed=1), []
        with job.wrap(SGD(own.parameters()), own) as joiner:
            assert joiner.global_step >= 100
            assert 0.1 <= joiner.progress < 1
            assert (joiner.rank, joiner.world_size, joiner.is_leader) == (1, 2, False)
            for batch in joiner.sampler(range(4000), 4):
                learn(own, joiner, 0)
                taken += batch
        return own, taken

    (joining,) = job.threads(join, 1)
    job.cluster.await_status(
        lambda status: [each["state"] for each in status["workers"]] == ["training"] * 2
    )
    with optimizer:
        for batch in batches:
            learn(model, optimizer, 0)
            rows += batch
    own, taken = joining.result(60)
    assert len(taken) > 1000
    assert sorted(rows + taken) == list(range(4000))
    assert_equal(own, model)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_training_survives_a_kill_of_each_shard_and_skips_no_sample(job, mode):
    lock, victims = threading.Lock(), ["shard 0", "shard 1"]

    def work(_):
        model, rows, steps = mlp(width=1100), [], []
        with job.wrap(SGD(model.parameters(), 0.002), model) as optimizer:
            for batch in optimizer.sampler(range(600), 2):
                with lock:
                    if victims and optimizer.progress > 0.9 - 0.3 * len(victims):
                        job.cluster.kill_and_restart(victims.pop())
                learn(model, optimizer, *batch)
                rows += batch
                steps.append(optimizer.global_step)
        assert steps == sorted(steps)
        return model, rows

    (model, first), (other, second) = job.train(work, 2, {"consistency.mode": mode})
    assert len(job.cluster.events("recovery")) >= 2
    assert set(first + second) == set(range(600))
    assert len(first + second) < 700
    assert_equal(model, other)
    assert loss(model, 0) < 0.2 * loss(mlp(width=1100), 0)


def test_a_stop_ends_the_scripts_and_they_resume_where_they_were(job):
    rows = Counter()

    def work(_):
        model = mlp()
        optimizer = job.wrap(SGD(model.parameters()), model)
        first = optimizer.global_step
        for batch in optimizer.sampler(range(10**5), 2):
            learn(model, optimizer, 0)
            rows.update(batch)
            if first > 0 and optimizer.global_step == first + 5:
                break
        optimizer.close()
        return first

    cluster = job.serve(2)
    workers = job.threads(work, 2)
    cluster.await_training(2, steps=5)
    cluster.ask("stop").check_returncode()
    assert [type(each.exception(60)) for each in workers] == [weir.JobEnded] * 2
    stopped = cluster.finish()
    assert stopped["state"] == "stopped"
    assert job.train(work, 2) == [stopped["steps"]] * 2
    assert job.summary["samples"] == stopped["samples"] + 20
    assert max(rows.values()) == 1
