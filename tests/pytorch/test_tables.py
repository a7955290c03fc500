"""Embedding tables on real shards."""

import shutil
import sys
import time
from contextlib import ExitStack
from itertools import product

import pytest
import torch
from torch import nn

import weir
from tests.harness.cluster import scrape
from tests.harness.paths import ROOT
from tests.harness.processes import wait_for
from tests.pytorch.table_models import IDS, Model, batch, rows_of, take_step, with_tables, wrap
from weir.torch import Embedding

WORKERS = 3


def train(job, shards, steps=8, settings=None, prefetch=False, **options):
    """Returns the rows before and after training, as one worker sees them."""

    def work(_):
        model = with_tables(**options)
        with wrap(job, model) as optimizer:
            first = rows_of(model)
            for step in range(steps):
                if prefetch:
                    users, tags, _ = batch(step + 1, optimizer.rank)
                    optimizer.prefetch(
                        {model.user: IDS[users], model.tags: IDS[tags]}, next_step=True
                    )
                for table in (model.user, model.tags, model.rare):
                    table.lr = 0.05 / (1 + step)
                take_step(model, optimizer, step, optimizer.rank)
        return first, rows_of(model)

    keys = {"compression.type": "none", "output": str(job.folder / "out"), **(settings or {})}
    job.serve(WORKERS, keys, shards)
    results = [each.result(120) for each in job.threads(work, WORKERS)]
    job.summary = job.cluster.finish()
    return results[0]


class RowwiseAdagrad(torch.optim.Optimizer):
    def __init__(self, parameters, lr):
        super().__init__(parameters, {"lr": lr})

    @torch.no_grad()
    def step(self):
        (group,) = self.param_groups
        for weight in group["params"]:
            if weight.grad is not None:
                gradient = weight.grad.to_dense()
                sums = self.state[weight].setdefault("sums", torch.zeros(len(weight), 1))
                sums += gradient.square().mean(1, keepdim=True)
                weight -= group["lr"] * gradient / (sums.sqrt() + 1e-10)


def in_plain_pytorch(first, optimizer, mode, steps=8):
    options = {"freeze": False, "sparse": mode != "max"}
    model = Model(
        nn.Embedding.from_pretrained(first["user"].clone(), **options),
        nn.EmbeddingBag.from_pretrained(first["tags"].clone(), mode=mode, **options),
        nn.Embedding.from_pretrained(first["rare"].clone(), **options),
    )
    weights = {name: getattr(model, name).weight for name in first}
    kinds = {
        "sgd": torch.optim.SGD,
        "adagrad": torch.optim.Adagrad,
        "adam": torch.optim.SparseAdam,
        "rowwise_adagrad": RowwiseAdagrad,
    }
    for_rows = kinds[optimizer](weights.values(), lr=1)
    for_head = torch.optim.SGD(model.head.parameters(), 0.01)
    for step in range(steps):
        model.zero_grad()
        (sum(model(*batch(step, worker), step) for worker in range(WORKERS)) / WORKERS).backward()
        for_rows.param_groups[0]["lr"] = 0.05 / (1 + step)
        for_rows.step()
        for_head.step()
    return {name: weight.detach() for name, weight in weights.items()}


@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
@pytest.mark.parametrize(
    ("optimizer", "mode"),
    [("sgd", "max"), ("adagrad", "mean"), ("rowwise_adagrad", "sum"), ("adam", "sum")],
)
def test_sync_follows_pytorch_and_has_the_same_bits_on_any_shards(job, optimizer, mode):
    results = []
    for shards in (1, 2, 3):
        (folder := job.folder / str(shards)).mkdir()
        with ExitStack() as stack:
            options = {"optimizer": optimizer, "mode": mode, "prefetch": shards == 2}
            results.append(train(type(job)(folder, stack), shards, **options))
    first, last = results[0]
    assert all((last[name] - first[name]).abs().max() > 0.005 for name in first)
    torch.testing.assert_close(last, in_plain_pytorch(first, optimizer, mode), rtol=0, atol=2e-6)
    for other in results[1:]:
        torch.testing.assert_close(other, results[0], rtol=0, atol=0)


def test_rows_in_bfloat16_stay_close(job):
    first, last = train(job, 2, settings={"tables.precision": "bf16"}, optimizer="sgd")
    assert torch.equal(first["user"], first["user"].bfloat16().float())
    torch.testing.assert_close(last, in_plain_pytorch(first, "sgd", "mean"), rtol=0, atol=5e-3)


@pytest.mark.parametrize("mode", ["ssp", "async"])
def test_other_modes_apply_every_push_once(job, mode):
    def work(_):
        model = nn.Sequential(Embedding(1, optimizer="sgd", lr=1, init_std=0), nn.PReLU(init=1))
        with job.wrap(torch.optim.SGD(model.parameters(), 0), model) as optimizer:
            for rows in optimizer.sampler(range(600), 7):
                optimizer.zero_grad()
                (-model(torch.tensor(rows)).sum()).backward()
                optimizer.step()
        return model[0](torch.arange(600)).detach()

    keys = {"consistency.mode": mode, "output": str(job.folder / "out")}
    rows = job.train(work, 2, keys)[0]
    assert set(rows.flatten().tolist()) <= {0.5, 1.0}  # a push's share, with two workers or one
    (table,) = job.summary["tables"]
    assert (table["name"], table["rows"], table["updates"]) == ("0", 600, 600)


def test_saved_tables_load_without_a_job_and_damage_is_named(job):
    first, last = train(job, 2, steps=1)
    folder = job.folder / "out/tables"
    assert {path.name for path in folder.iterdir()} == {
        f"{name}-00000.safetensors" for name in last
    }
    saved = job.saved("out/tables/user-00000.safetensors")
    assert 0 < len(saved["ids"]) < len(IDS)
    assert torch.equal(saved["rows"], last["user"][torch.searchsorted(IDS, saved["ids"])])
    assert torch.equal(last["rare"], first["rare"])

    model = with_tables()
    with pytest.raises(weir.JobError, match="this table has no rows"):
        model.user(IDS)
    weir.torch.load_weights(model, job.folder / "out/model.safetensors")
    weir.torch.load_tables(model, folder)
    torch.testing.assert_close(rows_of(model), last, rtol=0, atol=0)
    with pytest.raises(weir.JobError, match="only a job can train them"):
        model.user(IDS).sum().backward()
    with pytest.raises(weir.JobError, match="which a job cannot start from"):
        wrap(job, model)

    done = job.weir("export", "-o", "copy.safetensors")
    assert done.returncode == 0, done.stderr
    weir.torch.load_tables(model, job.folder / "copy-tables")
    torch.testing.assert_close(rows_of(model), last, rtol=0, atol=0)

    model.rare = Embedding(5)
    with pytest.raises(weir.JobError, match="rows of 4 for table rare, and not of 5"):
        weir.torch.load_tables(model, folder)
    (folder / "tags-00000.safetensors").unlink()
    with pytest.raises(weir.JobError, match="lacks table tags"):
        weir.torch.load_tables(with_tables(), folder)
    (folder / "user-00000.safetensors").write_bytes(b"cut")
    with pytest.raises(weir.JobError, match=r"user-00000\.safetensors cannot be read"):
        weir.torch.load_tables(with_tables(), folder)


def test_a_worker_with_other_tables_is_refused(job):
    job.serve(1)
    with wrap(job, with_tables()):
        with pytest.raises(weir.JobError, match=r'its table rare is .*"adam".*has .*"adagrad"'):
            wrap(job, with_tables("adam"))
        lacking = with_tables()
        del lacking.tags
        with pytest.raises(weir.JobError, match="it lacks table tags, which the first worker has"):
            wrap(job, lacking)
    bare = nn.Sequential(Embedding(4))
    with pytest.raises(weir.JobError, match="needs at least one parameter besides"):
        job.wrap(torch.optim.SGD([{"params": []}]), bare)


def test_bounds_hold_and_show_in_metrics_status_and_report(job):
    cluster = job.serve(1, {"tables.memory": "2MB"})
    model = nn.ModuleDict(
        {"few": Embedding(2, max_rows=1000), "<wide>": Embedding(256), "head": nn.Linear(1, 1)}
    )
    with wrap(job, model) as optimizer:
        for name, step in product(("few", "<wide>"), range(30)):
            model[name](torch.arange(100 * step, 100 * step + 100)).sum().backward()
            optimizer.step()
        url = cluster.daemons["shard 1"].metrics_url()
        wait_for(lambda: scrape(url)['weir_table_refusals_total{name="<wide>"}'] > 0)
        metrics = scrape(url)
        assert metrics['weir_table_rows{name="few"}'] <= 500
        assert metrics["weir_table_memory_bytes"] < 1.2 * metrics["weir_table_memory_limit_bytes"]
        assert "makes no new rows" in cluster.daemons["shard 1"].log
        assert "EVICTIONS" in job.weir("status").stdout
    summary = cluster.finish()
    wide, few = summary["tables"]
    assert few["rows"] + few["evictions"] == few["updates"] == few["lookups"] == 3000
    assert wide["rows"] + wide["refusals"] == 3000
    assert summary["row_wait_seconds"] > 0
    assert "tables.memory" in summary["warnings"][0]
    assert (job.folder / "out/tables/%3Cwide%3E-00000.safetensors").exists()


@pytest.mark.parametrize("copies", [2, 1])
def test_killed_shards_lose_no_row_update(job, copies):
    def work(_):
        model = nn.Sequential(Embedding(1, optimizer="sgd", lr=1, init_std=0), nn.PReLU(init=1))
        with job.wrap(torch.optim.SGD(model.parameters(), 0), model) as optimizer:
            for rows in optimizer.sampler(range(4000), 10):
                time.sleep(0.02)
                optimizer.zero_grad()
                (-model(torch.tensor(rows)).sum()).backward()
                optimizer.step()
        return model[0](torch.arange(4000)).detach()

    keys = {"tables.copies": copies, "checkpoint.every": 20, "output": str(job.folder / "out")}
    cluster = job.serve(2, keys)
    workers = job.threads(work, 2)
    for shard in ("shard 1", "shard 0"):
        cluster.await_training(2, steps=25)
        cluster.kill_and_restart(shard)
    rows = workers[0].result(120)
    cluster.finish()
    assert rows.min() > 0
    assert (rows > 1).sum() <= 80
    assert len(cluster.events("resume")) == (0 if copies == 2 else 2)


def test_a_mirror_and_a_chosen_checkpoint_carry_the_rows_to_other_shards(job):
    def run(shards, steps, *flags):
        job.serve(1, keys, shards, flags=flags)
        model = with_tables("adam")
        with wrap(job, model) as optimizer:
            first = rows_of(model)
            for step in steps:
                take_step(model, optimizer, step)
            last = rows_of(model)
        job.cluster.finish()
        return first, last

    keys = {"checkpoint.mirror": "mirror", "checkpoint.keep": 1, "compression.type": "none"}
    _, halfway = run(2, range(4))
    shutil.move(job.folder / "out", job.folder / "lost")
    first, end = run(3, range(4, 8))
    torch.testing.assert_close(first, halfway, rtol=0, atol=0)
    assert len(list((job.folder / "mirror/checkpoints").glob("*.rows"))) == 1

    shutil.rmtree(job.folder / "out")
    del keys["checkpoint.mirror"]
    (chosen,) = (job.folder / "lost/checkpoints").glob("*.ckpt")
    torch.testing.assert_close(run(1, range(4, 8), f"--resume-from={chosen}")[1], end)
    shutil.rmtree(job.folder / "out")
    torch.testing.assert_close(run(1, range(8))[1], end)


def test_a_stored_checkpoint_of_format_2_resumes(job):
    """The fixture is from steps 0 to 3 on two shards. This test must never need a new one."""
    shutil.copytree(ROOT / "tests/fixtures/checkpoint-v2", job.folder / "out")
    results = []
    for steps in (range(4, 8), range(8)):
        job.serve(1, {"compression.type": "none"}, shards=1)
        model = with_tables("adam")
        with wrap(job, model) as optimizer:
            for step in steps:
                take_step(model, optimizer, step)
            results.append(rows_of(model))
        job.cluster.finish()
        shutil.rmtree(job.folder / "out")
    torch.testing.assert_close(*results)


def test_the_recommender_example_learns(job):
    """Each customer buys only from one of eight groups of products, which are equally popular."""
    lines = ["CustomerID,StockCode,Quantity,InvoiceDate"]
    for month, customer, item in product(range(1, 13), range(80), range(10)):
        lines.append(f"{customer},{customer % 8}-{item},1,2011-{month:02}-15 08:26:00")
    (job.folder / "invoices.csv").write_text("\n".join(lines))
    example = ROOT / "examples" / "recommender"
    job.path.write_text((example / "job.yaml").read_text())
    done = job.weir("run", "--", sys.executable, example / "train.py", "invoices.csv")
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("test AUC ")[1].split()[0]) > 0.9  # the best possible is 15/16
