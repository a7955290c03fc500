"""Scripts that go through a relay."""

import pytest
import torch
from models import assert_equal, learn, with_batch_norm
from torch.optim import Adam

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
