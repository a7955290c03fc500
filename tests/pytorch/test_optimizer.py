"""DistributedOptimizer works as a PyTorch optimizer, and matches the one that it wraps."""

import copy
from pathlib import Path

import pytest
import torch
from models import DENSE, assert_close, assert_equal, learn, loss, mlp
from torch.optim import SGD, AdamW, lr_scheduler

import weir
from tests.harness.cluster import scrape
from tests.harness.processes import wait_for


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
def test_one_worker_with_adamw_groups_and_a_scheduler_matches_plain_pytorch(job, mode):
    def train(wrap):
        model = mlp()
        groups = [
            {"params": model[0].parameters(), "weight_decay": 0.3},
            {"params": model[2].parameters()},
        ]
        optimizer = wrap(AdamW(groups), model)
        schedule = lr_scheduler.OneCycleLR(optimizer, [0.02, 0.01], total_steps=50)
        for step in range(50):
            learn(model, optimizer, step)
            schedule.step()
        if isinstance(optimizer, weir.torch.DistributedOptimizer):
            optimizer.close()
        return model

    (model,) = job.train(lambda _: train(job.wrap), 1, DENSE | {"consistency.mode": mode})
    assert_close(model, train(lambda optimizer, _: optimizer))
    assert_equal(model, job.saved())


def test_four_workers_with_momentum_sgd_match_ddp(job):
    command = job.script(f"""
        sys.path.append({str(Path(__file__).parent)!r})
        import models
        from torch.nn.parallel import DistributedDataParallel
        from torch.utils.data import DistributedSampler

        def train(forward, optimizer, rank, size):
            sampler = DistributedSampler(range(120), size, rank)
            for key in DataLoader(range(120), sampler=sampler):
                models.learn(forward, optimizer, int(key))

        rank = int(os.environ["LOCAL_RANK"])
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        store = f"file://{{os.getcwd()}}/store"
        torch.distributed.init_process_group("gloo", store, rank=rank, world_size=4)
        ours, theirs = models.mlp(), models.mlp()
        sgd = lambda net: torch.optim.SGD(net.parameters(), 0.05, momentum=0.9, weight_decay=0.01)
        train(DistributedDataParallel(theirs), sgd(theirs), rank, 4)
        torch.distributed.destroy_process_group()
        with weir.torch.DistributedOptimizer(sgd(ours), ours) as optimizer:
            train(ours, optimizer, optimizer.rank, optimizer.world_size)
        models.assert_close(ours, theirs)
        torch.save(theirs.state_dict(), f"ddp-{{rank}}.pt")
    """)
    done = job.weir("run", *command, settings=DENSE | {"cluster.workers": 4, "cluster.servers": 2})
    assert done.returncode == 0, done.stderr
    assert_close(job.saved(), dict(torch.load(job.folder / "ddp-3.pt")))
    assert not torch.allclose(job.saved()["0.weight"], mlp()[0].weight, atol=0.01)


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
@pytest.mark.parametrize(
    "compression", [{"ratio": 30}, {"threshold": 0.002}, {"type": "bf16"}], ids=str
)
def test_every_mode_and_compression_learns_and_ends_with_one_model(job, mode, compression):
    def work(index):
        model = mlp(seed=index, width=1100)
        with job.wrap(AdamW(model.parameters(), 0.003), model) as optimizer:
            schedule = lr_scheduler.LinearLR(optimizer, 1, 0, 150)
            for step in range(150):
                learn(model, optimizer, index, step)
                schedule.step()
        return model

    settings = {f"compression.{key}": value for key, value in compression.items()}
    for model in job.train(work, 2, settings | {"consistency.mode": mode}):
        assert_equal(model, job.saved())
    assert loss(model, -1, shape=(200, 8)) < 0.05 * loss(mlp(width=1100), -1, shape=(200, 8))
    assert job.summary["pull_ratio"] > (1.5 if "type" in compression else 8)
    if mode != "async":  # which has no bound on staleness
        assert job.summary["max_staleness"] <= {"sync": 0, "ssp": 3}[mode]


@pytest.mark.parametrize(
    ("adjust", "make", "acts_as"),
    [
        (True, lambda p: SGD(p, 0.01, momentum=0.9), lambda p: SGD(p, 0.05, momentum=0.5)),
        (True, lambda p: AdamW(p, 0.01), lambda p: AdamW(p, 0.01, betas=(0.5, 0.999))),
        (False, lambda p: SGD(p, 0.01, momentum=0.9), lambda p: SGD(p, 0.01, momentum=0.9)),
    ],
)
def test_thresholding_caps_momentum_and_leaves_the_schedule_alone(job, adjust, make, acts_as):
    def train(model, optimizer):
        schedule = lr_scheduler.ExponentialLR(optimizer, 0.9)
        for step in range(10):
            learn(model, optimizer, step)
            schedule.step()
        return optimizer.state_dict()["param_groups"]

    job.serve(1, {"compression.ratio": 1, "compression.adjust_momentum": adjust})
    model, reference, other = mlp(), mlp(), mlp()
    with job.wrap(make(model.parameters()), model) as optimizer:
        assert train(model, optimizer) == train(other, make(other.parameters()))
    train(reference, acts_as(reference.parameters()))
    assert_close(model, reference)


@pytest.mark.parametrize(("noise", "adjust", "gain"), [(1, None, 2), (0, None, 1), (1, False, 1)])
def test_adams_rate_rises_with_the_noise_and_its_weight_decay_does_not(job, noise, adjust, gain):
    def work(index):
        model, seen = torch.nn.Linear(2000, 1, bias=False), []
        inner = AdamW(model.parameters(), lr=0.01, weight_decay=0.5)
        inner.register_step_pre_hook(lambda own, *_: seen.append(dict(own.param_groups[0])))
        generator = torch.Generator().manual_seed(index)
        with weir.torch.DistributedOptimizer(
            inner, model, job.path, adjust_rate=adjust
        ) as optimizer:
            for _ in range(60):
                model.weight.grad = 0.01 + noise * torch.randn(1, 2000, generator=generator)
                optimizer.step()
        assert (inner.param_groups[0]["lr"], inner.param_groups[0]["weight_decay"]) == (0.01, 0.5)
        return seen

    for first, *_, last in job.train(work, 4):
        assert first["lr"] == 0.01
        assert 0.8 * gain <= last["lr"] / 0.01 <= gain
        assert last["lr"] * last["weight_decay"] == pytest.approx(0.005)


def test_state_dicts_hooks_closures_and_new_groups_work(job):
    job.serve(1, DENSE)
    model, reference = mlp(), mlp()

    def train(model, optimizer):
        calls = []
        optimizer.register_step_post_hook(lambda *_: calls.append(1))
        learn(model, optimizer, 0)
        saved = copy.deepcopy(optimizer.state_dict())
        learn(model, optimizer, 1)
        optimizer.load_state_dict(saved)
        optimizer.param_groups[0]["lr"] = 0.1
        optimizer.add_param_group({"params": model[2].parameters()})

        def closure():
            optimizer.zero_grad()
            (value := loss(model, 2)).backward()
            return value.item()

        return optimizer.step(closure), len(calls), int(optimizer.state[model[0].bias]["step"])

    with job.wrap(AdamW(model[0].parameters()), model) as optimizer:
        assert isinstance(optimizer, torch.optim.Optimizer)
        assert train(model, optimizer) == pytest.approx(
            train(reference, AdamW(reference[0].parameters()))
        )
        with pytest.raises(weir.JobError, match=r"shape \[7\] that is not in the model"):
            optimizer.add_param_group({"params": [torch.zeros(7)]})
        with pytest.raises(RuntimeError, match="progress needs"):
            _ = optimizer.progress
    assert_close(model, reference)
    with pytest.raises(RuntimeError, match="after close"):
        optimizer.step()


def test_job_weights_gives_the_exported_model_and_then_restores_the_local_weights(job):
    cluster = job.serve(1)
    model = mlp(width=1100)
    with job.wrap(AdamW(model.parameters()), model) as optimizer:
        for step in range(5):
            learn(model, optimizer, step)
        with torch.no_grad():
            model[2].bias.fill_(3)
        own = copy.deepcopy(model)
        cluster.ask("export", "-o", "running").check_returncode()
        with optimizer.job_weights():
            assert_equal(model, job.saved("running"))
            assert not torch.allclose(model[0].weight, own[0].weight, atol=1e-4)
            with pytest.raises(RuntimeError, match="inside job_weights"):
                optimizer.step()
        assert_close(model, own, 1e-6)


def test_of_two_optimizers_one_is_wrapped_and_both_train_the_job(job):
    job.serve(1, DENSE)
    model, reference = mlp(), mlp()
    with job.wrap(SGD(model[2].parameters(), 0.1), model) as optimizer:
        with pytest.raises(weir.JobError, match="wrap only the one that steps last"):
            job.wrap(SGD(model[0].parameters()), model)
        loss(model, 0).backward()
        SGD(model[0].parameters(), 0.1).step()
        optimizer.step()
    learn(reference, SGD(reference.parameters(), 0.1), 0)
    assert_close(job.saved(), reference)


def test_a_worker_serves_metrics(job):
    cluster = job.serve(1)
    model = mlp()
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        url = "http://" + cluster.await_status(lambda _: True)["workers"][0]["metrics_address"]
        metrics = wait_for(
            lambda: (
                learn(model, optimizer, 0) or ((found := scrape(url))["weir_steps_total"] and found)
            )
        )
        assert metrics["weir_pushed_bytes_total"] > 0
        assert metrics["weir_residual_norm"] > 0
        assert "weir_loss" not in scrape(cluster.daemons["shard 0"].metrics_url())


def test_a_different_model_or_dataset_is_refused_by_name_and_the_job_goes_on(job):
    job.serve(1, {"consistency.mode": "async"})
    model = mlp()
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        next(iter(optimizer.sampler(range(50), 5)))
        for other, message in [
            (
                mlp(width=17),
                r"has tensor 0.weight \(17 x 8\), but the first worker has 0.weight \(16 x 8\)",
            ),
            (mlp().bfloat16(), r"0.weight \(16 x 8, BF16\)"),
            (mlp()[:1], r"lacks tensor 2.weight"),
        ]:
            with pytest.raises(weir.JobError, match=message):
                job.wrap(SGD(other.parameters()), other)
        other = mlp()
        joiner = job.wrap(SGD(other.parameters()), other)
        with pytest.raises(weir.JobError, match="dataset has 51 samples, but the job's has 50"):
            next(iter(joiner.sampler(range(51), 5)))
        learn(model, optimizer, 0)
    assert job.cluster.finish()["state"] == "finished"


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda model: model[0].weight.data.fill_(float("nan")), "0.weight is not finite"),
        (lambda model: model.append(torch.nn.LazyLinear(2)), "3.weight has no values yet"),
        (
            lambda model: model.register_buffer("z", torch.eye(2).to_sparse()),
            "z is torch.sparse_coo",
        ),
        (lambda model: model.register_buffer("t", model[0].weight.data.t()), "share memory"),
        (lambda model: model.pop(2), "not in the model"),
        (lambda model: None, "cluster.servers: a count only serves"),
    ],
)
def test_a_model_that_cannot_be_trained_is_refused_before_connecting(job, damage, message):
    model = mlp()
    optimizer = SGD(model.parameters())
    damage(model)
    with pytest.raises(weir.JobError, match=message):
        job.wrap(optimizer, model)
