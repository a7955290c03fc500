"""What a script may ask of a table, and what it gets."""

import copy
import signal
import threading

import pytest
import torch
from torch import nn
from torch.nn import functional

import weir
from tests.pytorch.table_models import IDS, rows_of, take_step, with_tables, wrap
from weir.torch import Embedding, EmbeddingBag, look_up


def test_odd_look_ups_and_steps(job):
    job.serve(1)
    model = with_tables()
    with wrap(job, model) as optimizer:
        first = rows_of(model)
        none = torch.empty(0, dtype=torch.int64)
        assert model.user(none.view(0, 3)).shape == (0, 3, 4)
        assert model.user(torch.tensor(-1)).shape == (4,)
        assert torch.equal(model.user(torch.tensor([-1], dtype=torch.int32))[0], first["user"][2])
        assert torch.equal(model.tags(none, torch.tensor([0, 0])), torch.zeros(2, 4))
        assert torch.equal(model.tags(none.view(2, 0)), torch.zeros(2, 4))
        assert copy.deepcopy(model).user.source is None
        with pytest.raises(TypeError, match="ids must be a tensor of int64"):
            model.user(torch.ones(3))
        with pytest.raises(weir.JobError, match="use smaller batches"):
            model.user(torch.zeros(6_000_000, dtype=torch.int64))

        for scale in (float("nan"), 3e38):  # the second overflows only in the sum for one id
            optimizer.zero_grad()
            model.user(IDS[:1].repeat(2)).backward(torch.full((2, 4), scale))
            model.tags(IDS[None]).sum().backward()
            optimizer.step()
        model.user(IDS).sum().backward()
        optimizer.zero_grad()
        assert not model.tags.requires_grad_(False)(IDS[None]).requires_grad
        with pytest.raises(TypeError, match="offsets must be a tensor of int64"):
            model.tags(IDS, torch.tensor([0, 1.7]))
        model.eval()
        for _ in range(3):
            model.head(model.user(IDS)).sum().backward()
            optimizer.step()
        torch.testing.assert_close(rows_of(model), first, rtol=0, atol=0)

        scaler = torch.amp.GradScaler("cpu")
        scaler.scale(model.head(model.user(IDS)).sum()).backward()
        with pytest.raises(weir.JobError, match="GradScaler cannot unscale"):
            scaler.step(optimizer)
    summary = job.cluster.finish()
    assert summary["skipped_steps"] == 2
    assert [table["rows"] for table in summary["tables"]] == [0, 0, 0]
    with pytest.raises(weir.JobError, match="look rows up before close"):
        model.user(IDS)  # the job's output is not in this process's folder


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"embedding_dim": 0}, "embedding_dim must be from 1"),
        ({"optimizer": "adamw"}, "optimizer must be one of sgd, adagrad"),
        ({"lr": float("nan")}, "lr must be finite"),
        ({"min_count": 256}, "min_count must be from 1 to 255"),
        ({"max_rows": 0}, "max_rows must be from 256"),
        ({"mode": "median"}, "mode must be"),
    ],
)
def test_a_bad_setting_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        EmbeddingBag(**{"embedding_dim": 4, **options})


def test_a_row_keeps_its_gradient_when_that_memory_changes(job, capfd):
    job.serve(1, shards=1)
    model = nn.Sequential(Embedding(2, optimizer="sgd", lr=1, init_std=0), nn.Linear(2, 1))
    with wrap(job, model) as optimizer:
        gradient = torch.tensor([[1.0, 2.0]])
        model[0](IDS[:1]).backward(gradient)
        gradient.fill_(100)
        optimizer.step()
        with torch.no_grad():
            assert model[0](IDS[:1]).tolist() == [[-1, -2]]
            model[1].weight += 1
    assert "the tables keep the rows of that step" in capfd.readouterr().err


def test_a_slow_look_up_leaves_the_weights_of_job_weights_alone(job):
    cluster = job.serve(2, {"consistency.mode": "async", "compression.type": "none"}, shards=1)
    shard = cluster.daemons["shard 0"].popen
    shown, trained = threading.Event(), threading.Event()

    def work(index):
        model = with_tables()
        with wrap(job, model) as optimizer:
            if index == 1:
                assert shown.wait(60)
                for step in range(10):
                    take_step(model, optimizer, step)
                trained.set()
                return
            with optimizer.job_weights():
                shown.set()
                assert trained.wait(60)
                shard.send_signal(signal.SIGSTOP)
                threading.Timer(2.5, shard.send_signal, [signal.SIGCONT]).start()
                rows_of(model)
                assert model.head.bias.item() == 0
            assert model.head.bias.item() != 0

    for each in job.threads(work, 2):
        each.result(120)


def test_a_bag_takes_weights_and_a_last_offset(job):
    job.serve(1, shards=1)
    bag = EmbeddingBag(3, mode="sum", include_last_offset=True)
    with wrap(job, nn.Sequential(bag, nn.Linear(3, 1))):
        offsets, weights = torch.tensor([0, 2, 2, 5]), torch.rand(5)
        rows = bag(IDS[:5, None])
        expected = functional.embedding_bag(
            torch.arange(5),
            rows,
            offsets,
            mode="sum",
            per_sample_weights=weights,
            include_last_offset=True,
        )
        torch.testing.assert_close(bag(IDS[:5], offsets, weights), expected)


def three_tables():
    tables = [Embedding(width, optimizer="sgd", lr=0.5, init_std=1) for width in (1, 5, 16)]
    return nn.ModuleList([*tables, nn.Linear(1, 1)]), tables


@pytest.mark.parametrize("shape", [(), (0,), (7,), (2, 9)])
def test_look_up_reads_and_trains_as_separate_look_ups_do(job, shape):
    job.serve(1, {"output": str(job.folder / "out")})
    model, tables = three_tables()
    ids = {table: IDS[torch.randint(5, shape)] for table in tables}
    with wrap(job, model) as optimizer:
        with torch.no_grad():
            before = [table(IDS) for table in tables]
            separate = torch.cat([table(own) for table, own in ids.items()], -1)
        tables[1].requires_grad_(False)
        rows = look_up(ids.items())
        assert torch.equal(rows, separate)
        gradient = torch.randn_like(rows)
        rows.backward(gradient)
        optimizer.step()
        parts = gradient.reshape(-1, 22).split([1, 5, 16], 1)
        for index in (0, 2):
            places = torch.searchsorted(IDS, ids[tables[index]].reshape(-1))
            before[index].index_add_(0, places, parts[index], alpha=-0.5)
        torch.testing.assert_close(look_up((each, IDS) for each in tables), torch.cat(before, 1))
    job.cluster.finish()
    model, tables = three_tables()
    weir.torch.load_tables(model, job.folder / "out/tables")
    torch.testing.assert_close(look_up((each, IDS) for each in tables), torch.cat(before, 1))


def test_look_up_names_bad_arguments(job):
    job.serve(1, shards=1)
    model = with_tables()
    with wrap(job, model):
        for ids in ([], {model.user: IDS}, [(model.user, IDS), (model.tags, IDS)]):
            with pytest.raises(TypeError, match="pairs of an Embedding and its ids"):
                look_up(ids)
        with pytest.raises(ValueError, match=r"ids of one shape, and has \[\(2,\), \(3,\)\]"):
            look_up([(model.user, IDS[:2]), (model.rare, IDS[:3])])
        with pytest.raises(weir.JobError, match="this table has no rows"):
            look_up([(model.user, IDS), (Embedding(4), IDS)])


def test_a_gradient_without_memory_counts_as_zeros(job):
    job.serve(1, shards=1)
    model, tables = three_tables()
    with wrap(job, model) as optimizer:
        rows, _ = tables[1]._rows_for(IDS)
        rows.sgn().sum().backward()
        optimizer.step()
        assert torch.equal(tables[1](IDS), rows)


def test_look_up_takes_one_table_twice(job):
    job.serve(1, shards=1)
    model, (table, _, _) = three_tables()
    with wrap(job, model) as optimizer:
        rows = look_up([(table, IDS[:2]), (table, IDS[1:3])])
        assert torch.equal(rows, torch.cat([table(IDS[:2]), table(IDS[1:3])], 1))
        expected = table(IDS[:3]) - torch.tensor([[0.5], [1], [0.5]])
        rows.sum().backward()
        optimizer.step()
        torch.testing.assert_close(table(IDS[:3]), expected)


def test_a_closure_may_reach_the_tables_from_another_thread(job):
    """On a GPU, autograd runs a checkpoint's look-ups on a thread of its own."""
    job.serve(1, shards=1)
    model, (table, _, _) = three_tables()

    def closure():
        thread = threading.Thread(target=lambda: table(IDS).sum().backward(), daemon=True)
        thread.start()
        thread.join(30)
        assert not thread.is_alive()

    with wrap(job, model) as optimizer:
        expected = table(IDS) - 0.5
        optimizer.step(closure)
        torch.testing.assert_close(table(IDS), expected)
