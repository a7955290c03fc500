"""Energy as a job reports it. The fake NVML has two GPUs that draw 200 W each."""

import pytest

from tests.harness.cluster import scrape
from tests.harness.paths import BIN
from tests.harness.processes import wait_for

PHASES = ("loading", "computing", "waiting")


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    monkeypatch.setenv("LD_LIBRARY_PATH", str(BIN.parent / "tests" / "fake_nvml"))
    monkeypatch.setenv("WEIR_POWERCAP", str(tmp_path))


def test_without_a_counter_energy_is_not_available_and_has_no_figure(project, monkeypatch):
    monkeypatch.setenv("WEIR_POWERCAP", str(project.folder))
    done = project.weir("run", "job.yaml")
    summary = project.summary()
    if "NVML" in summary["energy"]:
        pytest.skip("this machine has a GPU with a counter")
    assert summary["energy"] == "not available"
    assert "energy: not available" in done.stdout
    assert not [key for key in summary if key.endswith(("joules", "watts"))]


def test_workers_of_one_machine_count_it_once_and_a_resume_keeps_the_count(project, gpus):
    settings = {"training.epochs": 10, "cluster.workers": 3}
    summary = project.json("run", "job.yaml", settings=settings)
    assert summary["energy"] == "NVML"
    assert summary["energy_watts"] == pytest.approx(400, rel=0.1)
    assert all(summary[f"{phase}_joules"] > 0 for phase in PHASES)
    assert summary["energy_joules"] == pytest.approx(sum(summary[f"{p}_joules"] for p in PHASES))
    assert summary["energy_joules"] > 400 * (summary["train_seconds"] - 0.6)

    assert (
        "from NVML; loading"
        in project.weir("run", "job.yaml", settings={**settings, "training.epochs": 11}).stdout
    )
    assert project.summary()["energy_joules"] > 0.9 * summary["energy_joules"]


def test_the_metrics_have_joules_and_watts(project, gpus):
    cluster = project.cluster({})
    worker_url = cluster.daemons["worker 0"].metrics_url()
    watts = wait_for(lambda: scrape(worker_url).get("weir_machine_power_watts"))
    assert watts == pytest.approx(400, rel=0.1)
    assert scrape(worker_url)['weir_machine_energy_joules_total{phase="computing"}'] > 0
    job = scrape(cluster.daemons["shard 0"].metrics_url())
    assert job["weir_energy_available"] == 1
    assert job['weir_energy_joules_total{phase="computing"}'] > 0
    assert job['weir_power_watts{phase="computing"}'] == pytest.approx(400, rel=0.1)
