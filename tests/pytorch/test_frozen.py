"""include_frozen=False leaves a model's frozen parameters out of the job."""

import pytest
import torch
from models import assert_close, assert_equal, learn, mlp, seeded
from torch import nn
from torch.optim import SGD, Adam

import weir.torch


class Wrapped(torch.Tensor):
    """A tensor that holds another, as the quantised tensors of torchao do."""

    def __new__(cls, inner):
        return torch.Tensor._make_wrapper_subclass(cls, inner.shape)

    def __init__(self, inner):
        self.inner = inner

    def __tensor_flatten__(self):
        return ["inner"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Wrapped(parts["inner"])

    @classmethod
    def __torch_dispatch__(cls, function, types, args=(), kwargs=None):
        assert function is torch.ops.aten.detach.default
        return Wrapped(args[0].inner)


def adapted(seed=0):
    """A model whose first layer is frozen, with frozen tensors of types that a job cannot hold."""
    model = mlp(seed, width=1100)
    model[0].requires_grad_(False)
    for name, tensor in [
        ("packed", torch.arange(7, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)),
        ("wrapped", Wrapped(torch.arange(7, dtype=torch.int8))),
        ("tied", model[0].weight),
    ]:
        tied = isinstance(tensor, nn.Parameter)
        model[0].register_parameter(name, tensor if tied else nn.Parameter(tensor, False))
    return model


def test_frozen_tensors_are_not_sent_or_saved_and_the_result_loads_onto_the_same_base(job):
    def train(model, optimizer):
        for step in range(10):
            learn(model, optimizer, step)

    job.serve(1)
    model, reference = adapted(), adapted()
    with job.wrap(Adam(model.parameters()), model, include_frozen=False) as optimizer:
        train(model, optimizer)
    train(reference, Adam(reference[2].parameters()))
    assert job.cluster.finish()["parameters"] == 3303
    assert set(job.saved()) == {"2.weight", "2.bias"}
    assert_close(model[2], reference[2])  # so few weights are sent in full

    fresh = adapted()
    weir.torch.load_weights(fresh, job.folder / "out/model.safetensors")
    assert_equal(fresh[2], model[2])
    with pytest.raises(weir.JobError, match=r"another base model: its frozen tensor 0\."):
        weir.torch.load_weights(adapted(1), job.folder / "out/model.safetensors")
    with pytest.raises(weir.JobError, match=r"lacks 3\.weight"):
        weir.torch.load_weights(fresh.append(nn.Linear(3, 3)), job.folder / "out/model.safetensors")


def test_a_job_that_chooses_its_compression_thresholds_a_few_weights_too(job):
    def work(_):
        model = adapted()
        with job.wrap(Adam(model.parameters()), model, include_frozen=False) as optimizer:
            for step in range(100):
                learn(model, optimizer, step)

    job.train(work, 1, {"compression.ratio": 100})
    assert job.summary["pull_ratio"] > 10


def test_a_worker_with_another_base_model_is_refused_by_the_tensors_name(job):
    job.serve(1, {"consistency.mode": "async"})
    model = adapted()
    with job.wrap(SGD(model.parameters()), model, include_frozen=False):
        other, inside = adapted(), adapted()
        other[0].weight.data[1000, 3] += 1e-6
        inside[0].wrapped.inner[2] = 0
        for changed, name in [(other, "0.weight"), (inside, "0.wrapped")]:
            with pytest.raises(
                weir.JobError, match=f"another base model: its frozen tensor {name}"
            ):
                job.wrap(SGD(changed.parameters()), changed, include_frozen=False)
        whole = mlp(width=1100)
        with pytest.raises(weir.JobError, match=r"leaves out 0\.bias as frozen, and it does not"):
            job.wrap(SGD(whole.parameters()), whole)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda bias: bias.requires_grad_(), "0.bias has been unfrozen"),
        (lambda bias: bias.add_(1), "0.bias has changed"),
    ],
)
def test_a_frozen_tensor_may_not_be_unfrozen_or_changed_later(job, change, message):
    job.serve(1, shards=1)
    model = adapted()
    optimizer = job.wrap(SGD(model.parameters()), model, include_frozen=False)
    model[0].bias.copy_(model[0].bias.clone())
    learn(model, optimizer, 0)
    change(model[0].bias)
    with pytest.raises(weir.JobError, match=message), optimizer:
        learn(model, optimizer, 0)


def test_without_the_flag_a_mostly_frozen_model_gets_a_hint(job, capfd):
    job.serve(1, shards=1)
    with pytest.raises(weir.JobError, match="include_frozen=False leaves it out"):
        job.wrap(SGD((model := adapted()).parameters()), model)
    model = mlp()
    model[0].requires_grad_(False)
    job.wrap(SGD(model.parameters()), model).close()
    assert (
        capfd.readouterr().err.count("73.8% of the weights are frozen; include_frozen=False") == 1
    )


def test_tied_weights_load_with_load_weights(job):
    def make(seed):
        model = seeded(nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8)), seed)
        model[1].weight = model[0].weight
        return model

    job.serve(1, shards=1)
    model, other = make(0), make(1)
    with job.wrap(SGD(model.parameters()), model) as optimizer:
        learn(model, optimizer, 0)
    job.cluster.finish()
    weir.torch.load_weights(other, job.folder / "out/model.safetensors")
    assert_equal(other, model)
