"""Common techniques of training scripts, such as clipping, mixed precision and tied weights."""

import copy
import time

import pytest
import torch
from models import DENSE, assert_close, assert_equal, learn, loss, mlp, seeded
from safetensors import safe_open
from torch import nn
from torch.optim import SGD, AdamW


def assert_matches_pytorch(job, make, train, tolerance=1e-5):
    """Checks that `train` gives the same model on one uncompressed worker as in plain PyTorch."""
    job.serve(1, DENSE)
    model, reference = make(), make()
    with job.wrap(AdamW(model.parameters(), 0.01), model) as optimizer:
        train(model, optimizer)
    train(reference, AdamW(reference.parameters(), 0.01))
    job.summary = job.cluster.finish()
    assert_close(model, reference, tolerance)
    assert_equal(model, job.saved())
    return model


def convnet():
    layers = nn.Conv2d(3, 4, 3), nn.Tanh(), nn.BatchNorm2d(4), nn.Flatten(), nn.Linear(36, 2)
    return seeded(nn.Sequential(*layers))


IMAGES = {"shape": (6, 3, 5, 5)}


def test_each_worker_accumulates_and_clips_its_gradient_before_the_average(job):
    def work(index):
        model = mlp()
        with job.wrap(SGD(model.parameters(), 0.5), model) as optimizer:
            for step in range(5):
                accumulate(model, index, step)
                optimizer.step()
        return model

    def accumulate(model, *key):
        model.zero_grad()
        for part in range(3):
            loss(model, *key, part).backward()
        assert nn.utils.clip_grad_norm_(model.parameters(), 0.1) > 0.1
        return [parameter.grad for parameter in model.parameters()]

    reference = mlp()
    for step in range(5):
        gradients = [accumulate(reference, index, step) for index in range(2)]
        for parameter, first, second in zip(reference.parameters(), *gradients, strict=True):
            parameter.data -= 0.5 * (first + second) / 2
    assert_close(job.train(work, 2, DENSE)[0], reference)


def scaled_steps(model, optimizer, overflows):
    scaler = torch.amp.GradScaler("cpu", init_scale=64)
    for step in range(6):
        optimizer.zero_grad()
        with torch.autocast("cpu", torch.float16):
            value = loss(model, step)
        scaler.scale(value * (1e9 if step in overflows else 1)).backward()
        scaler.step(optimizer)
        scaler.update()
    return scaler.get_scale()


def test_autocast_matches_pytorch_and_a_step_that_the_scaler_skips_is_not_counted(job):
    assert_matches_pytorch(
        job, mlp, lambda model, optimizer: scaled_steps(model, optimizer, {2}), 1e-3
    )
    assert job.summary["steps"] == 5


def test_a_scaler_may_skip_on_one_worker_alone(job):
    def work(index):
        model = mlp()
        with job.wrap(AdamW(model.parameters(), fused=True), model) as optimizer:
            return scaled_steps(model, optimizer, {1, 3} if index else set())

    assert job.train(work, 2) == [64, 16]
    assert sorted(worker["steps"] for worker in job.summary["workers"]) == [4, 6]


def test_a_step_that_is_not_finite_reaches_neither_weights_nor_buffers_nor_moments(job):
    def train(model, optimizer):
        for step in range(4):
            learn(model, optimizer, step, **IMAGES)
            if step == 1 and hasattr(optimizer, "close"):
                model(torch.full(IMAGES["shape"], float("nan"))).sum().backward()
                optimizer.step()

    assert_matches_pytorch(job, convnet, train)
    assert job.summary["skipped_steps"] == 1


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64], ids=str)
def test_parameters_keep_their_type_in_the_model_and_its_file(job, dtype):
    def train(model, optimizer):
        optimizer.param_groups[0]["eps"] = 1e-3
        for step in range(10):
            learn(model, optimizer, step)

    model = assert_matches_pytorch(job, lambda: mlp().to(dtype), train)
    assert model[0].weight.dtype == job.saved()["0.weight"].dtype == dtype


def test_bf16_parameters_accumulate_updates_smaller_than_their_precision(job):
    def work(index):
        model = nn.Linear(1, 1, bias=False, dtype=torch.bfloat16)
        nn.init.ones_(model.weight)
        with job.wrap(SGD(model.parameters(), 2**-7), model) as optimizer:
            for _ in range(16):  # one of four workers moves by one unit in the last place
                model.weight.grad = torch.full_like(model.weight, -1 if index == 0 else 0)
                optimizer.step()
        return model.weight.item()

    assert job.train(work, 4, DENSE) == [1 + 4 * 2**-7] * 4


def test_batch_norm_buffers_are_averaged_whole_and_integers_stay_intact(job):
    start = 2**53 + 2**32 - 3  # too large for a float64, and about to carry into bit 32

    def make():
        model = convnet()
        model[2].num_batches_tracked.fill_(start)
        model.register_buffer("ids", torch.tensor([-1, 2**62 + 1]))
        model.register_buffer("mask", torch.full((40, 40), float("-inf")).triu(1))
        model.register_buffer("seen", torch.tensor([False, True]))
        model.register_buffer("third", torch.tensor(1 / 3, dtype=torch.float64))
        model.register_buffer("nothing", torch.zeros(0, 2))
        return model

    def work(index):
        model = make()
        with job.wrap(SGD(model.parameters(), 0), model) as optimizer:
            for step in range(7):
                model.seen = torch.tensor([True, False])
                learn(model, optimizer, index, step, **IMAGES)
        return model

    models = job.train(work, 3, {"compression.ratio": 1000})
    alone = [make() for _ in models]
    for index, model in enumerate(alone):
        for step in range(7):
            loss(model, index, step, **IMAGES)
    expected = alone[0].state_dict() | {"seen": torch.tensor([True, False])}
    for name in ("2.running_mean", "2.running_var"):
        expected[name] = sum(model.state_dict()[name] for model in alone) / 3
    for model in models:
        assert_equal(model, job.saved())
    assert_close(job.saved(), expected)
    for name in ("ids", "mask", "third"):
        assert torch.equal(job.saved()[name], expected[name])
    assert int(job.saved()["2.num_batches_tracked"]) == start + 7


def test_tied_weights_are_sent_once_and_load_through_from_pretrained(job):
    from transformers import GPT2Config, GPT2LMHeadModel

    config = GPT2Config(
        vocab_size=500,
        n_positions=8,
        n_embd=16,
        n_layer=1,
        n_head=2,
        bos_token_id=0,
        eos_token_id=0,
    )
    model = GPT2LMHeadModel(config)
    first = copy.deepcopy(model)
    cluster = job.serve(1)
    with job.wrap(AdamW(model.parameters()), model) as optimizer:
        for _ in range(5):
            optimizer.zero_grad()
            model(tokens := torch.arange(8)[None], labels=tokens).loss.backward()
            optimizer.step()
    assert cluster.finish()["parameters"] == sum(each.numel() for each in model.parameters())
    assert not torch.equal(model.lm_head.weight, first.lm_head.weight)
    cluster.ask("export", "-o", "exported").check_returncode()
    for name in ("out/model.safetensors", "exported"):
        first.load_state_dict(job.saved(name), strict=True)
        assert_equal(first, model)
        assert safe_open(job.folder / name, "pt").metadata() == {"format": "pt"}

    config.save_pretrained(job.folder / "out")
    loaded, report = GPT2LMHeadModel.from_pretrained(job.folder / "out", output_loading_info=True)
    assert not any(report.values()), report
    assert loaded.lm_head.weight is loaded.transformer.wte.weight
    assert_equal(loaded, model)


@pytest.mark.parametrize("compression", ["threshold", "bf16", "none"])
def test_frozen_and_unused_parameters_need_no_flag_and_cost_no_traffic(job, compression):
    def make():
        parts = {
            "frozen": nn.Linear(8, 10**5),
            "unused": nn.Linear(8, 10**5),
            "a": mlp(),
            "b": mlp(),
        }
        model = seeded(nn.ModuleDict(parts))
        model.frozen.requires_grad_(False)
        return model

    def work(index):
        model = make()
        with job.wrap(AdamW(model.parameters(), 0.01), model) as optimizer:
            for step in range(50):
                learn(model["ab"[index]], optimizer, step)
        return model

    model, first = job.train(work, 2, {"compression.type": compression})[0], make()
    assert_equal(model.frozen, first.frozen)
    assert_equal(model.unused, first.unused)
    assert all(loss(model[part], 0) < 0.8 * loss(first[part], 0) for part in "ab")
    # The initial weights are pushed once, and no worker has to pull them.
    assert job.summary["bytes_pushed"] < 4 * job.summary["parameters"] + 2 * 50 * 2000
    assert job.summary["bytes_pulled"] < 2 * 50 * 3000


def test_channels_last_tensors_keep_their_layout(job):
    def train(model, optimizer):
        for step in range(5):
            learn(model, optimizer, step, **IMAGES)

    model = assert_matches_pytorch(
        job, lambda: convnet().to(memory_format=torch.channels_last), train
    )
    assert model[0].weight.is_contiguous(memory_format=torch.channels_last)
    assert not model[0].weight.is_contiguous()


def test_a_parameter_with_replaced_storage_and_sparse_gradients_is_trained(job):
    job.serve(1, DENSE)
    model = seeded(nn.Embedding(10, 3, sparse=True))
    expected = model.weight.detach().clone()
    expected[4] -= 3
    with job.wrap(SGD(model.parameters(), 1), model) as optimizer:
        for _ in range(3):
            model.weight.data = model.weight.data.clone()
            optimizer.zero_grad()
            model(torch.tensor([4])).sum().backward()
            optimizer.step()
    assert_close(job.saved(), {"weight": expected})


def test_a_long_pause_for_evaluation_loses_neither_the_worker_nor_a_sample(job):
    def work(_):
        model, rows = mlp(), []
        with job.wrap(SGD(model.parameters()), model) as optimizer:
            for batch in optimizer.sampler(range(3000), 2):
                learn(model, optimizer, 0)
                rows += batch
                if optimizer.is_leader and len(rows) == 10:
                    with optimizer.job_weights():
                        before = copy.deepcopy(model)
                        time.sleep(3)
                        assert_equal(model, before)
                # The other worker is slow at first, so that work is left when the leader returns.
                if not optimizer.is_leader and len(rows) < 400:
                    time.sleep(0.02)
            return optimizer.is_leader, rows

    timeouts = {"cluster.worker_timeout": "2s", "cluster.step_timeout": "1s"}
    (_, others), (_, leaders) = sorted(job.train(work, 2, timeouts))
    assert sorted(others + leaders) == list(range(3000))
    assert 10 < len(leaders) < len(others)
    assert len(job.cluster.events("idle")) == 1
    assert not job.cluster.events("leave")
