"""weir.torch on CUDA tensors. bench/gpu/run.sh runs these tests on a machine with a GPU."""

import copy

import pytest
import torch
from models import DENSE, assert_close, assert_equal, learn, loss, mlp, seeded
from torch import nn
from torch.optim import SGD, AdamW, lr_scheduler

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def test_cuda_tensors_match_plain_pytorch_on_the_callers_stream(job):
    job.serve(1, DENSE)
    models = mlp().cuda(), mlp().cuda()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        with job.wrap(AdamW(models[0].parameters()), models[0]) as wrapped:
            for model, optimizer in zip(
                models, [wrapped, AdamW(models[1].parameters())], strict=True
            ):
                for step in range(20):
                    torch.cuda._sleep(2_000_000)  # work on any other stream would overtake this
                    learn(model, optimizer, step)
        assert_close(*models)
    assert job.cluster.finish()["workers"][0]["device"].startswith("cuda")


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
@pytest.mark.parametrize(
    "compression", [{"ratio": 30}, {"threshold": 0.002}, {"type": "bf16"}], ids=str
)
def test_two_gpu_workers_and_a_cpu_worker_learn_and_end_with_one_model(job, mode, compression):
    def work(index):
        model = mlp(seed=index, width=1100).to("cuda" if index else "cpu")
        with job.wrap(AdamW(model.parameters(), 0.003), model) as optimizer:
            schedule = lr_scheduler.LinearLR(optimizer, 1, 0, 150)
            for step in range(150):
                learn(model, optimizer, index, step)
                schedule.step()
        return model

    settings = {f"compression.{key}": value for key, value in compression.items()}
    for model in job.train(work, 3, settings | {"consistency.mode": mode}):
        assert_equal(model, job.saved())
    assert loss(model, -1, shape=(200, 8)) < 0.05 * loss(mlp(width=1100), -1, shape=(200, 8))


@pytest.mark.parametrize("ratio", [100, 1000])
def test_a_gpu_sends_the_changes_that_a_cpu_sends(job, ratio):
    def train(device):
        model = seeded(nn.Linear(700, 900)).to(device)
        job.serve(1, {"compression.ratio": ratio, "output": device})
        with job.wrap(SGD(model.parameters(), 1.0), model) as optimizer:
            for step in range(20):
                generator = torch.Generator().manual_seed(step)
                for weight in model.parameters():
                    weight.grad = torch.randn(weight.shape, generator=generator).to(device)
                optimizer.step()
        return model

    assert_equal(train("cuda"), train("cpu"))


@pytest.mark.parametrize(
    "form",
    [{"memory_format": torch.channels_last}, {"dtype": torch.bfloat16}, {"dtype": torch.float64}],
    ids=str,
)
def test_buffers_and_tensors_of_other_forms_end_equal(job, form):
    def work(index):
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.Flatten(), nn.Linear(8 * 36, 3)
        model = seeded(nn.Sequential(*layers), index).to("cuda", **form)
        with job.wrap(SGD(model.parameters(), 0.01), model) as optimizer:
            for step in range(20):
                learn(model, optimizer, index, step, shape=(6, 3, 8, 8))
        return model

    for model in job.train(work, 2):
        assert_equal(model, job.saved())
        assert model[1].num_batches_tracked == 20


def test_a_model_that_is_partly_on_the_cpu_matches_plain_pytorch(job):
    def train(model, optimizer):
        for _ in range(10):
            optimizer.zero_grad()
            model[2](model[0](torch.ones(8)).cuda()).square().sum().backward()
            optimizer.step()

    job.serve(1, DENSE)
    model, reference = mlp(), mlp()
    model[2].cuda(), reference[2].cuda()
    with job.wrap(SGD(model.parameters(), 0.01), model) as optimizer:
        train(model, optimizer)
    train(reference, SGD(reference.parameters(), 0.01))
    assert_close(model, reference)


@pytest.mark.parametrize("fused", [False, True])
def test_a_gradient_scaler_with_overflows_matches_plain_pytorch(job, fused):
    def train(model, optimizer):
        scaler = torch.amp.GradScaler(init_scale=2.0**22)
        for step in range(30):
            optimizer.zero_grad()
            with torch.autocast("cuda", torch.float16):
                value = loss(model, step)
            scaler.scale(value).backward()
            scaler.step(optimizer)
            scaler.update()
        return scaler.get_scale()

    job.serve(1, DENSE)
    model, reference = mlp().cuda(), mlp().cuda()
    with job.wrap(AdamW(model.parameters(), 0.01, fused=fused), model) as optimizer:
        scale = train(model, optimizer)
    assert scale == train(reference, AdamW(reference.parameters(), 0.01, fused=fused)) < 2.0**22
    assert_close(model, reference, 1e-3)


def test_a_gradient_that_is_not_finite_is_skipped(job):
    job.serve(1, DENSE)
    model = mlp().cuda()
    with job.wrap(AdamW(model.parameters()), model) as optimizer:
        for bad in (float("nan"), float("inf"), -float("inf")):
            loss(model, 0).backward()
            model[2].weight.grad[1, 7] = bad
            optimizer.step()
            optimizer.zero_grad()
    assert_equal(job.saved(), mlp())


def test_job_weights_gives_the_exported_model_and_then_restores_the_local_weights(job):
    cluster = job.serve(1)
    model = mlp(width=1100).cuda()
    with job.wrap(AdamW(model.parameters()), model) as optimizer:
        for step in range(5):
            learn(model, optimizer, step)
        own = copy.deepcopy(model)
        cluster.ask("export", "-o", "running").check_returncode()
        with optimizer.job_weights():
            assert_equal(model, job.saved("running"))
        assert_close(model, own, 1e-6)


def test_cuda_tensors_go_through_host_memory_if_the_kernels_are_missing(job, monkeypatch):
    monkeypatch.setattr("weir.torch._device.LIBRARIES", str(job.folder))
    job.serve(1, DENSE)
    models = mlp().cuda(), mlp().cuda()
    with job.wrap(AdamW(models[0].parameters()), models[0]) as wrapped:
        for model, optimizer in zip(models, [wrapped, AdamW(models[1].parameters())], strict=True):
            for step in range(20):
                learn(model, optimizer, step)
    assert_close(*models)
    assert job.cluster.finish()["workers"][0]["device"].startswith("cpu")
