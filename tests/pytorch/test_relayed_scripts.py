"""Scripts that go through a relay."""

import json

import pytest
import torch
from models import assert_equal, learn, mlp, with_batch_norm
from torch.optim import Adam

import weir
from tests.harness.processes import free_addresses


@pytest.mark.parametrize(
    "consistency", [{"mode": "sync"}, {"staleness": "auto"}, {"mode": "async"}]
)
def test_scripts_share_samples_buffers_and_final_weights_through_a_relay(job, consistency):
    (address,) = free_addresses(1)
    cluster = job.serve(2, {"consistency": consistency, "cluster.relay": address})
    cluster.relays["east"] = address
    cluster.start("relay east")

    def work(index):
        model, used = with_batch_norm(), []
        with job.wrap(Adam(model.parameters(), 0.003), model) as optimizer:
            for batch in optimizer.sampler(range(400), 4):
                used += batch
                learn(model, optimizer, index, len(used))
            if optimizer.is_leader:
                torch.nn.init.constant_(model[0].bias, 0.25)
        return model, used

    (first, used), (second, more) = (each.result(120) for each in job.threads(work, 2))
    assert [worker["relay"] for worker in cluster.finish()["workers"]] == ["east", "east"]
    assert sorted(used + more) == list(range(400))
    for model in (first, second):
        assert_equal(model, job.saved())
    assert (first[0].bias == 0.25).all()


def test_a_first_caller_with_a_far_smaller_model_does_not_block_the_relay(job):
    cluster = job.serve(1, {"consistency.mode": "async"})
    cluster.start("relay east")
    relayed = job.folder / "relayed.yaml"
    keys = json.loads(job.path.read_text())
    keys["cluster"]["relay"] = cluster.relay("east")
    relayed.write_text(json.dumps(keys))

    def join(path, width):
        model = mlp(width=width)
        return weir.torch.DistributedOptimizer(Adam(model.parameters()), model, job=path)

    def finish_through_relay(_):
        with pytest.raises(weir.JobError, match="refused"):
            join(relayed, 2)
        with join(relayed, 256) as optimizer:
            optimizer.finish()

    with join(job.path, 256):
        (joining,) = job.threads(finish_through_relay, 1)
        cluster.await_status(lambda status: "closed" in [w["state"] for w in status["workers"]])
    joining.result(60)
