"""What a script does to its model besides stepping is followed, or else named."""

import copy

import pytest
import torch
from models import DENSE, assert_close, assert_equal, learn, loss, mlp, seeded, with_batch_norm
from torch import nn
from torch.nn.utils import prune
from torch.optim import LBFGS, SGD, Adam

import weir
from tests.harness.processes import wait_for


def load(model, state):
    model.load_state_dict(state)


def write_data(model, state):
    for name, tensor in model.state_dict(keep_vars=True).items():
        tensor.data.copy_(state[name])


@pytest.mark.parametrize(
    ("mode", "change", "dtype"),
    [
        ("sync", load, torch.float32),
        ("async", load, torch.float32),
        ("ssp", write_data, torch.float32),
        ("sync", load, torch.bfloat16),
    ],
)
def test_weights_loaded_after_the_last_step_are_the_final_model(job, mode, change, dtype):
    best = seeded(with_batch_norm(), 7).to(dtype).state_dict()

    def work(_):
        model = with_batch_norm().to(dtype)
        with job.wrap(Adam(model.parameters()), model) as optimizer:
            for step in range(10 if optimizer.is_leader else 200):
                learn(model, optimizer, step, optimizer.rank)
            if optimizer.is_leader:
                change(model, best)
            if optimizer.is_leader and change is load:
                with optimizer.job_weights():
                    assert not torch.equal(model[0].weight, best["0.weight"])
        return model

    for model in job.train(work, 2, {"consistency.mode": mode}):
        assert_equal(model, best)
    assert_equal(job.saved(), best)
    job.cluster.ask("export", "-o", "exported").check_returncode()
    assert_equal(job.saved("exported"), best)
    assert "what other workers learnt after step" in job.cluster.daemons["shard 0"].log


def test_the_final_model_survives_the_loss_of_a_shard(job):
    cluster = job.serve(1)
    model, best = mlp(width=1100), mlp(7, width=1100)
    with job.wrap(Adam(model.parameters()), model) as optimizer:
        learn(model, optimizer, 0)
        model.load_state_dict(best.state_dict())
        cluster.kill_and_restart("shard 1")
    cluster.finish()
    assert_equal(model, best)
    assert_equal(job.saved(), best)


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_forward_passes_after_the_last_step_change_only_the_buffers(job, mode):
    def work(_):
        model, wanted = with_batch_norm(), None
        with job.wrap(Adam(model.parameters(), 0.003), model) as optimizer:
            for step in range(1 if optimizer.is_leader else 100):
                learn(model, optimizer, step)
            if optimizer.is_leader:
                loss(model, 0)
                wanted = copy.deepcopy(model)
        return wanted

    (wanted,) = filter(None, job.train(work, 2, {"consistency.mode": mode}))
    assert torch.equal(job.saved()["1.running_mean"], wanted[1].running_mean)
    assert (job.saved()["2.weight"] - wanted[2].weight).abs().max() > 0.005
    assert "dropped" not in job.cluster.daemons["shard 0"].log


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
def test_a_model_that_is_not_changed_is_not_uploaded(job, mode):
    def work(index):
        model = with_batch_norm()
        with job.wrap(Adam(model.parameters()), model) as optimizer:
            for step in optimizer.sampler(range(300), 1):
                learn(model, optimizer, *step)
            model.load_state_dict(model.state_dict())

    job.train(work, 2, {"consistency.mode": mode})
    assert "after its last step" not in job.cluster.daemons["shard 0"].log


def test_a_module_that_is_replaced_by_one_of_the_same_shapes_is_followed(job):
    def work(index):
        model = mlp()
        with job.wrap(SGD(model[0].parameters(), 0.1), model) as optimizer:
            learn(model, optimizer, index)
            model[2] = seeded(nn.Linear(16, 3), 5)
            optimizer.add_param_group({"params": model[2].parameters(), "lr": 0})
            learn(model, optimizer, index)
        return model

    for model in job.train(work, 2, DENSE):
        assert_equal(model, job.saved())
        assert_close(model[2], seeded(nn.Linear(16, 3), 5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (
            lambda model: prune.l1_unstructured(model[0], "weight", 0.5),
            "has gained 0.weight_orig, 0.weight_mask and lost 0.weight",
        ),
        (lambda model: setattr(model, "late", torch.ones(2)), "has gained late"),
        (lambda model: setattr(model, "empty", torch.ones(2)), "empty has changed its shape"),
        (lambda model: model.first.resize_(1), "first has changed its shape"),
        (
            lambda model: setattr(model, "count", torch.zeros(2).long()),
            "count has changed its shape",
        ),
        (lambda model: model.append(nn.Linear(3, 3)), "has gained 3.weight, 3.bias"),
        (lambda model: setattr(model[2], "bias", None), "has lost 2.bias"),
    ],
)
@pytest.mark.parametrize("request_", ["step", "close"])
def test_a_change_of_structure_is_named_with_what_to_do(job, change, message, request_):
    cluster = job.serve(1, shards=1)
    model = mlp()
    model.register_buffer("late", None)
    model.register_buffer("empty", torch.empty(0))
    model.register_buffer("first", torch.zeros(2))
    model.register_buffer("count", torch.tensor(0))
    model.register_buffer("cache", None, persistent=False)
    optimizer = job.wrap(SGD(model.parameters()), model)
    model.cache = torch.ones(3)
    learn(model, optimizer, 0)
    change(model)
    with pytest.raises(weir.JobError, match=f"{message}.* one forward pass before wrapping"):
        with optimizer:
            getattr(optimizer, request_)()
    if request_ == "close":
        assert cluster.finish()["steps"] == 1


@pytest.mark.parametrize(("size", "message"), [(5, "changed its shape"), (2, "been resized")])
@pytest.mark.parametrize("request_", ["step", "close"])
def test_a_worker_leaves_once_resize_has_freed_a_tensors_memory(job, size, message, request_):
    cluster = job.serve(1, shards=1)
    model = mlp()
    model.register_buffer("first", torch.zeros(2))
    optimizer = job.wrap(SGD(model.parameters()), model)
    learn(model, optimizer, 0)
    model.first.resize_(5).zero_().resize_(size)
    with pytest.raises(weir.JobError, match=f"first has {message}"):
        with optimizer:
            getattr(optimizer, request_)()
    assert message in wait_for(lambda: cluster.events("leave"))[0]["detail"]


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_buffers_of_the_leader_are_copied_bit_for_bit_while_workers_come_and_go(job, mode):
    def keys(*key):
        generator = torch.Generator().manual_seed(hash(key) % 2**32)
        return nn.functional.normalize(torch.randn(600, 4, generator=generator))

    def work(index):
        model = mlp()
        model.register_buffer("keys", keys(-1))
        with job.wrap(SGD(model.parameters()), model, buffers="leader") as optimizer:
            for _ in range(10):
                for batch in optimizer.sampler(range(31), 2):
                    assert torch.allclose(model.keys.norm(dim=1), torch.ones(600))
                    model.keys.copy_(keys(index, *batch))
                    learn(model, optimizer, 0)
        return model

    for model in job.train(work, 3, {"consistency.mode": mode}):
        assert_equal(model, job.saved())
    assert torch.allclose(model.keys.norm(dim=1), torch.ones(600))
    assert not torch.equal(model.keys, keys(-1))


def test_complex_weights_match_plain_pytorch(job):
    def train(model, optimizer):
        for _ in range(10):
            optimizer.zero_grad()
            model(torch.full((4,), 1 + 2j)).abs().sum().backward()
            optimizer.step()

    job.serve(1, DENSE)
    model = nn.Linear(4, 3, dtype=torch.cfloat)
    reference = copy.deepcopy(model)
    with job.wrap(Adam(model.parameters(), 0.01), model, adjust_rate=True) as optimizer:
        train(model, optimizer)
    train(reference, Adam(reference.parameters(), 0.01))
    job.cluster.finish()
    assert_close(model, reference)
    assert_equal(model, job.saved())


def test_a_closure_with_a_gradient_that_is_not_finite_leaves_adam_alone(job):
    def train(model, optimizer, factors):
        for factor in factors:
            optimizer.zero_grad()
            optimizer.step(lambda factor=factor: (factor * loss(model, 0)).backward())

    job.serve(1, DENSE)
    model, reference = mlp(), mlp()
    with job.wrap(Adam(model.parameters()), model) as optimizer:
        train(model, optimizer, [1, float("nan"), 1])
    train(reference, Adam(reference.parameters()), [1, 1])
    assert_close(model, reference)


@pytest.mark.parametrize("compression", ["threshold", "none"])
def test_lbfgs_gets_a_warning_that_names_the_setting_which_works(job, capfd, compression):
    job.serve(1, {"compression.type": compression}, shards=1)
    model = mlp()
    job.wrap(LBFGS(model.parameters()), model).close()
    assert ("set compression.type: none" in capfd.readouterr().err) == (compression != "none")
