"""Trains a click model with 26 tables on four simulated hosts: on Weir, DDP and TorchRec.

It needs root. Its ids follow Zipf's law, and its labels are random, so it measures only speed.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from bench.support.forked import in_workers
from bench.support.results_page import make_parser, median_and_range, show_table
from bench.support.rivals import install_rival
from bench.support.weir_scripts import serve_script_job, weir
from tests.harness.namespaces import hosts, shape

WORKERS = 4
TABLES = 26
ROWS = 200_000  # of each table
WIDTH = 16
BATCH = 2048
ZIPF_EXPONENT = 1.05
RATE = 0.05
WARM_STEPS, TIMED_STEPS = 4, 16
Step = Callable[[Tensor, Tensor], None]  # takes this step's ids and the next's, as tables x batch


def make_head() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(TABLES * WIDTH, 64), nn.ReLU(), nn.Linear(64, 1))


def descend(scores: Tensor, optimizer: torch.optim.Optimizer) -> None:
    optimizer.zero_grad()
    labels = (torch.rand_like(scores) < 0.25).float()
    torch.autograd.backward(nn.functional.binary_cross_entropy_with_logits(scores, labels))
    optimizer.step()


class ClickModel(nn.Module):
    def __init__(self, tables: Sequence[nn.Module]) -> None:
        super().__init__()
        self.tables = nn.ModuleList(tables)
        self.head = make_head()

    def forward(self, ids: Tensor) -> Tensor:
        rows = [table(own) for table, own in zip(self.tables, ids, strict=True)]
        scores: Tensor = self.head(torch.cat(rows, 1))
        return scores


def weir_step(folder: Path) -> Step:
    tables = [weir.torch.Embedding(WIDTH, optimizer="sgd", lr=RATE) for _ in range(TABLES)]
    model = ClickModel(tables)
    inner = torch.optim.SGD(model.parameters(), RATE)
    optimizer = weir.torch.DistributedOptimizer(inner, model, folder / "job.yaml")

    def step(ids: Tensor, next_ids: Tensor) -> None:
        scores = model.head(weir.torch.look_up(zip(tables, ids, strict=True)))
        optimizer.prefetch(dict(zip(tables, next_ids, strict=True)), next_step=True)
        descend(scores, optimizer)

    return step


def ddp_step(fused: bool) -> Step:
    """With `fused`, one Embedding holds all tables, which saves 25 sparse all-reduces a step."""
    if fused:
        table = nn.Embedding(TABLES * ROWS, WIDTH, sparse=True)
        model: nn.Module = nn.Sequential(table, nn.Flatten(), make_head())
    else:
        model = ClickModel([nn.Embedding(ROWS, WIDTH, sparse=True) for _ in range(TABLES)])
    ddp = DistributedDataParallel(model, init_sync=False)
    optimizer = torch.optim.SGD(model.parameters(), RATE)
    starts = ROWS * torch.arange(TABLES)
    return lambda ids, _: descend(ddp(ids.T + starts if fused else ids), optimizer)


def torchrec_step(half: bool) -> Step:
    """Whole tables are dealt to the workers, with the optimizer fused into the backward pass."""
    import torchrec
    from torchrec.distributed import DistributedModelParallel
    from torchrec.distributed.embeddingbag import EmbeddingBagCollectionSharder
    from torchrec.distributed.fbgemm_qcomm_codec import (
        CommType,
        QCommsConfig,
        get_qcomm_codecs_registry,
    )
    from torchrec.distributed.sharding_plan import construct_module_sharding_plan, table_wise
    from torchrec.distributed.types import ShardingPlan

    names, cpu = [f"t{i}" for i in range(TABLES)], torch.device("cpu")
    configs = [
        torchrec.EmbeddingBagConfig(
            name=name, embedding_dim=WIDTH, num_embeddings=ROWS, feature_names=[name]
        )
        for name in names
    ]
    bags = torchrec.EmbeddingBagCollection(configs, device=torch.device("meta"))
    form = QCommsConfig(CommType.FP16, CommType.FP16)
    sharder = EmbeddingBagCollectionSharder(
        fused_params={"learning_rate": RATE},
        qcomm_codecs_registry=get_qcomm_codecs_registry(form, device=cpu) if half else None,
    )
    places = {name: table_wise(i % WORKERS, compute_kernel="fused") for i, name in enumerate(names)}
    plan = construct_module_sharding_plan(bags, places, sharder, 1, WORKERS, "cpu")
    tables = DistributedModelParallel(
        bags, device=cpu, sharders=[sharder], plan=ShardingPlan({"": plan})
    )
    head = DistributedDataParallel(make_head())
    optimizer = torch.optim.SGD(head.parameters(), RATE)
    lengths = torch.ones(TABLES * BATCH, dtype=torch.int32)

    def step(ids: Tensor, _: Tensor) -> None:
        features = torchrec.KeyedJaggedTensor(names, ids.flatten(), lengths=lengths)
        descend(head(tables(features).values()), optimizer)

    return step


# Each is a function that makes a worker's step or, for Weir, the job's keys.
SCHEMES: dict[str, Callable[[], Step] | dict[str, Any]] = {
    "DDP, sparse gradients": lambda: ddp_step(fused=False),
    "DDP, all tables in one Embedding": lambda: ddp_step(fused=True),
    "TorchRec": lambda: torchrec_step(half=False),
    "TorchRec, float16 on the wire": lambda: torchrec_step(half=True),
    "Weir, `sync`, one copy": {"tables.copies": 1},
    "Weir, `sync`, two copies": {},
    "Weir, `sync`, one copy, bf16": {"tables.copies": 1, "tables.precision": "bf16"},
    "Weir, `ssp`, two copies, bf16": {"consistency.mode": "ssp", "tables.precision": "bf16"},
}


def run(scheme: Callable[[], Step] | dict[str, Any]) -> tuple[float, float]:
    """Returns the samples a second, and the bytes that a host sends in a step."""
    weights = torch.arange(1, ROWS + 1) ** -ZIPF_EXPONENT
    steps = WARM_STEPS + TIMED_STEPS + 4  # the last ones keep all workers busy until each is timed

    def work(rank: int) -> tuple[float, float]:
        made[rank].enter()
        if callable(scheme):
            os.environ["GLOO_SOCKET_IFNAME"] = "eth0"
            dist.init_process_group("gloo", f"file://{name}/store", rank=rank, world_size=WORKERS)
        step = scheme() if callable(scheme) else weir_step(Path(name))
        torch.manual_seed(rank)
        ranks = torch.multinomial(weights, (steps + 1) * TABLES * BATCH, replacement=True)
        ids = (ranks * 48271 % ROWS).view(-1, TABLES, BATCH)  # which spreads the common ids
        marks = []
        for number in range(steps):
            marks.append((time.monotonic(), made[rank].traffic()[0]))
            step(ids[number], ids[number + 1])
        (start, before), (end, after) = marks[WARM_STEPS], marks[WARM_STEPS + TIMED_STEPS]
        return TIMED_STEPS * BATCH / (end - start), (after - before) / TIMED_STEPS

    with tempfile.TemporaryDirectory() as name, ExitStack() as stack:
        made = stack.enter_context(hosts(WORKERS, single_segments=False))
        shape(made, 1e9)
        if not callable(scheme):
            keys = {"compression.type": "none", **scheme}
            stack.enter_context(serve_script_job(Path(name), WORKERS, WORKERS, keys, made))
        speeds, sent = zip(*in_workers(WORKERS, work), strict=True)
    return sum(speeds), sum(sent) / WORKERS


def run_by_name(name: str) -> tuple[float, float]:
    """TorchRec needs an older PyTorch, and so a process of its own."""
    if "TorchRec" not in name:
        return run(SCHEMES[name])
    packages = ["torch==2.14.1", "torchrec==1.9.2", "fbgemm-gpu-cpu==1.9.0", "tensordict"]
    needed = ["pyre-extensions", "iopath", "cloudpickle", "orjson", "pyvers", "importlib-metadata"]
    folder = install_rival("torchrec", packages, needed)
    words = [sys.executable, "-m", "bench.tables.against_rivals", f"--once={name}"]
    environment = os.environ | {"PYTHONPATH": str(folder)}
    done = subprocess.run(words, env=environment, stdout=subprocess.PIPE, check=True, timeout=600)
    speed, sent = json.loads(done.stdout.splitlines()[-1])
    return speed, sent


def main() -> None:
    parser = make_parser(__doc__)
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--only", default="", help="a part of the schemes' names")
    parser.add_argument("--once", choices=list(SCHEMES), help="print one run's result as JSON")
    given = parser.parse_args()
    torch.set_num_threads(1)
    if given.once:
        if "TorchRec" in given.once:
            import torchrec.distributed  # noqa: F401  # once, and not in each worker
        return print(json.dumps(run(SCHEMES[given.once])))
    runs: dict[str, list[tuple[float, float]]] = {
        name: [] for name in SCHEMES if given.only in name
    }
    for _ in range(given.turns):
        for name, results in runs.items():
            results.append(run_by_name(name))
    rivals = [results for name, results in runs.items() if not name.startswith("Weir")] or [
        *runs.values()
    ]
    best = [max(speed for speed, _ in turn) for turn in zip(*rivals, strict=True)]
    rows = [
        [
            name,
            median_and_range([speed for speed, _ in results], ",.0f"),
            median_and_range(
                [own[0] / most for own, most in zip(results, best, strict=True)], ".2f"
            ),
            f"{results[0][1] / 1e6:.1f}",
        ]
        for name, results in runs.items()
    ]
    head = ["Scheme", "Samples/s", "Over the best rival", "MB sent by a host in a step"]
    show_table("tables-rivals", head, rows, given.write)


if __name__ == "__main__":
    main()
