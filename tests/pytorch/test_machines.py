"""The processes that torchrun starts under one worker, with DDP over Gloo between them."""

import os
import signal
from collections import Counter

import pytest
import torch
from models import mlp
from torch.optim import SGD

import weir
from tests.harness.namespaces import hosts
from tests.harness.processes import alive, wait_for
from tests.harness.torchrun import TORCHRUN

SCRIPT = """
    import hashlib
    from torch.nn.parallel import DistributedDataParallel

    def digest(tensors):
        values = b"".join(each.detach().numpy().tobytes() for each in tensors)
        return hashlib.sha256(values).hexdigest()

    torch.distributed.init_process_group("gloo")
    machine, local = sys.argv[1], torch.distributed.get_rank()
    net = torch.nn.Sequential(
        torch.nn.Linear(500, 500), torch.nn.BatchNorm1d(500), torch.nn.Linear(500, 500)
    )
    forward = DistributedDataParallel(net)
    with weir.torch.DistributedOptimizer(torch.optim.Adam(net.parameters()), forward) as optimizer:
        for rows in optimizer.sampler(range(1603), 4):
            optimizer.zero_grad()
            forward(x := torch.randn(4, 500)).sub(x).square().mean().backward()
            optimizer.log(local=local)
            optimizer.step()
            if optimizer.is_leader and optimizer.global_step % 7 == 0:
                with optimizer.job_weights():
                    pass
            weights, leads = digest(net.parameters()), optimizer.is_leader
            note(machine=machine, local=local, rows=rows, weights=weights, leads=leads)
            time.sleep(0.2 * os.path.exists("slow"))
    note(final=digest(net.state_dict().values()), metrics=optimizer.metrics)
    torch.save(net.state_dict(), f"final-{machine}-{local}.pt")
"""


def start_machine(job, name, prefix=()):
    job.script(SCRIPT)
    words = ["--", *TORCHRUN, "train.py", name]
    return job.cluster.start(f"worker {name}", *words, prefix=prefix)


def steps_of(job, machine, local):
    notes = (each for own in job.notes().values() for each in own)
    return [each for each in notes if (each.get("machine"), each.get("local")) == (machine, local)]


def assert_processes_agree(job, machine):
    first, second = ([step["weights"] for step in steps_of(job, machine, i)] for i in (0, 1))
    assert first == second
    for local in (0, 1):
        final = torch.load(job.folder / f"final-{machine}-{local}.pt")
        torch.testing.assert_close(dict(final), job.saved(), rtol=0, atol=0)


@pytest.mark.skipif(os.geteuid() != 0, reason="network namespaces need root")
@pytest.mark.parametrize("turns", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_two_machines_end_with_four_equal_models_and_send_one_workers_bytes_each(job, turns):
    with hosts(3, single_segments=False) as (server, *machines):
        cluster = job.serve(
            2,
            {
                "cluster.servers": [f"{server.address}:7000"],
                "security.mode": "none",
                "compression.turns": turns,
            },
            1,
            server.prefix,
        )
        for name, host in zip("ab", machines, strict=True):
            start_machine(job, name, host.prefix)
        summary = cluster.finish()
        traffic = [host.traffic() for host in machines]
    for name, (sent, received) in zip("ab", traffic, strict=True):
        assert_processes_agree(job, name)
        (worker,) = (each for each in summary["workers"] if each["name"] == name)
        # One machine uploads the first weights, and the other downloads them.
        expected = 4 * summary["parameters"] * (1 + 2 * summary["steps"] / 100)
        assert expected < sent + received < 1.35 * expected
        assert sent + received < 1.1 * (worker["bytes_pushed"] + worker["bytes_pulled"])
    every = [step for name in "ab" for local in (0, 1) for step in steps_of(job, name, local)]
    assert {row for step in every for row in step["rows"]} == set(range(1603))
    assert sum(len(step["rows"]) for step in every) == 1603
    assert sum(step["leads"] for step in every) == summary["steps"] == 101
    assert summary["logged"] == {"local": 0.5}


@pytest.mark.slow
def test_killing_one_process_takes_its_machine_out_and_the_other_trains_the_rest(job):
    (job.folder / "slow").touch()
    cluster = job.serve(2, {"consistency.mode": "ssp"})
    doomed = start_machine(job, "a")
    start_machine(job, "b")
    cluster.await_training(2, steps=3)
    processes = doomed.children()
    (second,) = (pid for pid, notes in job.notes().items() if notes[0] in steps_of(job, "a", 1))
    os.kill(second, signal.SIGKILL)
    assert doomed.wait() != 0
    wait_for(lambda: not any(map(alive, processes)))
    del cluster.daemons["worker a"]
    cluster.kill_and_restart("shard 1")
    (job.folder / "slow").unlink()
    assert cluster.finish()["state"] == "finished"
    assert_processes_agree(job, "b")
    every = [step for name in "ab" for local in (0, 1) for step in steps_of(job, name, local)]
    assert set(Counter(row for step in every for row in step["rows"])) == set(range(1603))
    assert len(cluster.events("leave")) == 2  # the machine and the shard


@pytest.mark.slow
def test_processes_that_do_not_use_ddp_are_refused(job):
    job.serve(1, shards=1)
    job.script("""
        torch.distributed.init_process_group("gloo")
        torch.manual_seed(torch.distributed.get_rank())
        with weir.torch.DistributedOptimizer(inner, model) as optimizer:
            model(torch.randn(4)).sum().backward()
            optimizer.step()
    """)
    done = job.weir("worker", "--", *TORCHRUN, "train.py")
    assert done.returncode == 1
    assert "run the forward pass through DistributedDataParallel" in done.stderr


def test_ddp_over_one_process_does_not_rename_the_tensors(job):
    command = job.script("""
        os.environ["GLOO_SOCKET_IFNAME"] = "lo"
        torch.distributed.init_process_group("gloo")
        forward = torch.nn.parallel.DistributedDataParallel(model)
        weir.torch.DistributedOptimizer(inner, forward).close()
    """)
    assert job.weir("run", *command).returncode == 0
    assert set(job.saved()) == {"weight", "bias"}


def test_fsdp_and_dtensor_are_refused_by_name(job, monkeypatch):
    from torch.distributed.fsdp import fully_shard
    from torch.distributed.tensor import distribute_module, init_device_mesh

    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{job.folder}/store", rank=0, world_size=1)
    try:
        mesh = init_device_mesh("cpu", (1,))
        for model, message in [
            (fully_shard(mlp(), mesh=mesh), "the model is sharded by FSDP"),
            (distribute_module(mlp(), mesh), "0.weight is a DTensor"),
        ]:
            with pytest.raises(weir.JobError, match=message):
                job.wrap(SGD(model.parameters()), model)
    finally:
        torch.distributed.destroy_process_group()
