"""Trainer, Accelerate and Lightning against real shards. All three pass the same tests."""

import json
import multiprocessing
import sys
from collections import Counter
from pathlib import Path

import peft
import pytest
import torch
from framework_scripts import ACCUMULATED, BATCH, EPOCHS, RATE, SAMPLES, make_base, run
from models import DENSE

import weir.torch
from tests.harness.paths import ROOT
from tests.harness.processes import script_environment, wait_for
from tests.harness.torchrun import TORCHRUN

FRAMEWORKS = ["trainer", "accelerate", "lightning"]
MODES = ["sync", pytest.param("async", marks=pytest.mark.slow)]
STEPS = EPOCHS * -(-SAMPLES // (2 * BATCH * ACCUMULATED))


@pytest.fixture(scope="module")
def forks():
    """Importing the frameworks takes many seconds, so workers are forked from one process."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["framework_scripts"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{Path(__file__).parent}:{script_environment()['PYTHONPATH']}")
        (first := context.Process(target=int)).start()
        first.join()
    return context


@pytest.fixture
def start(job, forks):
    """Returns a function that starts a worker, with the environment that `weir worker` gives."""
    started = []

    def start(framework, name="0", alone=False, **settings):
        options = {"name": name, "state_dir": str(job.folder / f"state-{name}")}
        environment = {"WEIR_JOB": str(job.path), "WEIR_OPTIONS": json.dumps(options)}
        environment |= {"LOCAL_RANK": name, "RANK": "0", "WORLD_SIZE": "1"}
        environment |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": "0"}
        arguments = job.folder, {} if alone else environment, framework, settings
        started.append(process := forks.Process(target=run, args=arguments))
        process.start()
        return process

    yield start
    for process in started:
        process.kill()
        process.join()


def succeed(job, processes):
    for process in processes:
        process.join(120)
        assert process.exitcode == 0, (job.folder / f"log-{process.pid}").read_text()


def noted(job, key, process=None):
    """Returns the notes that have this key, in the order of time."""
    notes = job.notes()
    chosen = notes.values() if process is None else [notes.get(process.pid, [])]
    return sorted((each for own in chosen for each in own if key in each), key=lambda n: n["time"])


def uses(job):
    return Counter(row for step in noted(job, "rows") for row in step["rows"])


def assert_rates_follow_the_data(job):
    done = 0
    for step in noted(job, "rows"):
        assert step["rate"] / RATE == pytest.approx(1 - done / (EPOCHS * SAMPLES), abs=0.06)
        done += len(step["rows"])


def assert_one_writer_and_one_model(job, processes):
    endings = [noted(job, "bias", process)[0] for process in processes]
    assert [each["bias"] for each in endings] == [*job.saved().values()] * len(processes)
    assert [bool(noted(job, "saved", each)) for each in processes] == [
        each["leader"] for each in endings
    ]
    assert sum(each["leader"] for each in endings) == 1
    assert list(job.folder.glob("saved/*"))


@pytest.mark.parametrize("mode", [pytest.param("sync", marks=pytest.mark.slow), "async"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_a_late_joiner_a_stop_and_a_resume_use_every_sample_once(job, start, framework, mode):
    (job.folder / "slow").touch()
    cluster = job.serve(2, {"consistency.mode": mode})
    first = [start(framework, name) for name in "01"]
    assert cluster.await_training(2, steps=6)["epochs"] == EPOCHS
    first.append(joiner := start(framework, "2"))
    wait_for(lambda: len(noted(job, "rows", joiner)) >= 2)
    cluster.ask("stop").check_returncode()
    succeed(job, first)
    assert cluster.finish()["state"] == "stopped"
    assert noted(job, "rate", joiner)[0]["rate"] < 0.94 * RATE

    (job.folder / "slow").unlink()
    cluster = job.serve(2, {"consistency.mode": mode})
    second = [start(framework, name) for name in "01"]
    succeed(job, second)
    summary = cluster.finish()
    assert (summary["state"], summary["stop_cause"]) == ("finished", "completed")
    assert summary["samples"] == EPOCHS * SAMPLES
    counts = uses(job)
    assert (len(counts), min(counts.values())) == (SAMPLES, EPOCHS)
    # The step that a worker was computing when the job stopped may be taken again.
    assert counts.total() <= EPOCHS * SAMPLES + 3 * BATCH * ACCUMULATED
    assert_rates_follow_the_data(job)
    assert_one_writer_and_one_model(job, second)
    assert summary["train_loss"] < 1
    assert summary["logged"]["eval_loss"] < 1


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_without_faults_each_sample_is_used_exactly_once_an_epoch(job, start, framework, mode):
    cluster = job.serve(2, DENSE | {"consistency.mode": mode})
    workers = [start(framework, name) for name in "01"]
    succeed(job, workers)
    cluster.finish()
    assert uses(job) == dict.fromkeys(range(SAMPLES), EPOCHS)
    assert_one_writer_and_one_model(job, workers)
    for worker in workers if mode == "sync" else []:
        rates = [step["rate"] for step in noted(job, "rate", worker)]
        assert rates == pytest.approx([RATE * (1 - step / STEPS) for step in range(STEPS)])
    if framework == "accelerate":
        logs = "".join(path.read_text() for path in job.folder.glob("log-*"))
        assert logs.count("epoch 1 is over") == 1
    if framework == "lightning":
        assert {each["length"] for each in noted(job, "length")} == {-(-SAMPLES // (2 * BATCH))}
        assert [path.name for path in job.folder.glob("lightning_logs/*")] == ["version_0"]


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["sync", "async"])
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_when_the_leader_is_killed_the_other_trains_the_rest_and_saves(job, start, framework, mode):
    (job.folder / "slow").touch()
    cluster = job.serve(2, {"consistency.mode": mode})
    leader = start(framework, "0")
    cluster.await_status(lambda status: status["workers"])
    survivor = start(framework, "1")
    cluster.await_training(2, steps=2)
    leader.kill()
    (job.folder / "slow").unlink()
    succeed(job, [survivor])
    assert cluster.finish()["state"] == "finished"
    counts = uses(job)
    assert (len(counts), min(counts.values())) == (SAMPLES, EPOCHS)
    assert_rates_follow_the_data(job)
    assert_one_writer_and_one_model(job, [survivor])


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_trainer_stops_early_and_the_best_model_is_the_jobs(job, start, mode):
    cluster = job.serve(2, DENSE | {"consistency.mode": mode})
    settings = {
        "eval_strategy": "steps",
        "save_strategy": "steps",
        "eval_steps": 5,
        "save_steps": 5,
    }
    settings |= {"load_best_model_at_end": True, "metric_for_best_model": "loss"}
    workers = [start("trainer", name, best=0.019, patience=2, **settings) for name in "01"]
    succeed(job, workers)
    summary = cluster.finish()
    assert summary["stop_cause"] == "script_finished"
    assert 25 <= summary["steps"] < STEPS - 10
    assert_one_writer_and_one_model(job, workers)
    state = json.loads(
        max(
            job.folder.glob("saved/*/trainer_state.json"), key=lambda p: p.stat().st_mtime
        ).read_text()
    )
    best = job.saved(Path(state["best_model_checkpoint"], "model.safetensors"))
    assert best == job.saved()
    if mode == "sync":
        assert state["best_global_step"] == 20


@pytest.mark.parametrize("mode", ["sync", "async"])
def test_lightning_stops_early_and_loads_its_best_checkpoint(job, start, mode):
    cluster = job.serve(2, DENSE | {"consistency.mode": mode})
    settings = {"best": 0.019, "patience": 2, "val_check_interval": 10}
    workers = [start("lightning", name, **settings) for name in "01"]
    succeed(job, workers)
    summary = cluster.finish()
    assert summary["stop_cause"] == "script_finished"
    assert 25 <= summary["steps"] < STEPS - 10
    (leader,) = (each for each in noted(job, "best") if each["leader"])
    assert leader["best"] < 0.6 * abs(leader["bias"] - 0.019)


def test_lightning_trains_on_until_min_epochs_and_keeps_its_best_when_extended(job, start):
    def train(**settings):
        cluster = job.serve(1, DENSE)
        succeed(job, [start("lightning", best=0.06, folder=None, **settings)])
        return cluster.finish()["samples"], noted(job, "best")[-1]["best"]

    samples, best = train(max_epochs=5, min_epochs=3, patience=1)
    assert samples == 3 * SAMPLES
    assert train(max_epochs=4) == (4 * SAMPLES, best)


def test_accelerate_with_a_plain_loop_over_finished_epochs_warns_and_is_extended(job, start):
    for epochs in (1, 2):
        cluster = job.serve(1)
        succeed(job, [worker := start("accelerate", epochs=epochs, plain_loop=True)])
        assert cluster.finish()["samples"] == epochs * SAMPLES
    assert "accelerator.epochs(count)" in (job.folder / f"log-{worker.pid}").read_text()


def test_a_training_loader_with_its_own_sampler_is_refused(job, start):
    job.serve(1, shards=1)
    (worker := start("accelerate", weighted=True)).join(60)
    assert "has its own WeightedRandomSampler" in (job.folder / f"log-{worker.pid}").read_text()


def test_training_ends_although_a_scaler_skips_the_last_step_of_each_epoch(job, start):
    cluster = job.serve(1)
    succeed(job, [start("trainer", overflow=True)])
    summary = cluster.finish()
    assert summary["steps"] == EPOCHS * (SAMPLES // (BATCH * ACCUMULATED))
    assert summary["samples"] == EPOCHS * SAMPLES


@pytest.mark.parametrize("framework", ["trainer", "lightning"])
def test_max_steps_counts_the_jobs_steps(job, start, framework):
    cluster = job.serve(2)
    succeed(job, [start(framework, name, max_steps=45) for name in "01"])
    assert cluster.finish()["steps"] == 45
    assert "unused" not in cluster.daemons["shard 0"].log


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_workers_take_turns_at_the_batches_of_an_iterable_dataset(job, start, framework):
    cluster = job.serve(2)
    settings = {"max_steps": 8} if framework == "trainer" else {}
    succeed(job, [start(framework, name, stream=True, **settings) for name in "01"])
    assert cluster.finish()["steps"] == 8
    assert uses(job) == dict.fromkeys(range(64), 2)


@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_without_a_job_each_behaves_as_its_original(job, start, framework):
    succeed(job, [start(framework, alone=True)])
    assert uses(job) == dict.fromkeys(range(SAMPLES), EPOCHS)
    steps = EPOCHS * -(-SAMPLES // (BATCH * ACCUMULATED))
    rates = [step["rate"] for step in noted(job, "rate")]
    assert rates == pytest.approx([RATE * (1 - step / steps) for step in range(steps)])


def test_a_subclass_with_its_own_methods_shares_only_lora_adapters_and_its_files_load(job, start):
    cluster = job.serve(2)
    succeed(job, [start("lora", name) for name in "01"])
    assert cluster.finish()["parameters"] == 8 * (16 + 48)
    saved = peft.PeftModel.from_pretrained(make_base(), job.folder / "saved")
    loaded = peft.get_peft_model(make_base(), peft.LoraConfig(task_type="CAUSAL_LM"))
    weir.torch.load_weights(loaded, job.folder / "out/model.safetensors")
    torch.testing.assert_close(saved.state_dict(), loaded.state_dict(), rtol=0, atol=0)
    row = torch.arange(8)[None]
    assert saved.eval()(row, labels=row).loss < make_base().eval()(row, labels=row).loss - 0.02


@pytest.mark.slow
@pytest.mark.skipif(torch.cuda.device_count() == 1, reason="two processes cannot share one GPU")
@pytest.mark.parametrize("framework", FRAMEWORKS)
def test_under_torchrun_two_processes_are_one_worker(job, framework):
    script = Path(__file__).with_name("framework_scripts.py")
    settings = json.dumps({"devices": 2} if framework == "lightning" else {})
    done = job.weir("run", "--", *TORCHRUN, script, framework, settings)
    assert done.returncode == 0, done.stderr
    assert uses(job) == dict.fromkeys(range(SAMPLES), EPOCHS)
    for notes in job.notes().values():
        rates = [step["rate"] for step in notes if "rate" in step]
        assert rates == pytest.approx([RATE * (1 - step / STEPS) for step in range(STEPS)])
    endings = noted(job, "bias")
    assert [each["bias"] for each in endings] == [*job.saved().values()] * 2
    assert sorted(each["leader"] for each in endings) == [False, True]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "score", "least", "most"),
    [
        (["accelerate_cnn.py", "--samples=6000", "--epochs=1"], "test accuracy", 0.7, 1),
        (["lightning_resnet.py", "--steps=80"], "test accuracy", 0.75, 1),
        (["trainer_lora.py", "text", "--steps=5"], "held-out loss", 0, 3),
    ],
)
def test_the_examples_learn(job, words, score, least, most):
    examples = ROOT / "examples" / "pytorch"
    job.path.write_text((examples / "job.yaml").read_text())
    (job.folder / "text").write_text("the quick brown fox jumps over the lazy dog. " * 200)
    done = job.weir("run", "--", sys.executable, examples / words[0], *words[1:])
    assert done.returncode == 0, done.stderr
    (_, printed) = done.stdout.split(f"{score} ")
    assert least < float(printed.split()[0]) < most


@pytest.mark.slow
def test_frameworks_without_an_adapter_start_and_identical_batches_get_a_warning(job):
    command = job.script("""
        import accelerate, transformers

        class Model(torch.nn.Linear):
            def forward(self, x):
                return {"loss": super().forward(x).square().mean()}

        accelerate.Accelerator()
        transformers.set_seed(0)
        model, data = Model(4, 2), [{"x": x} for x in torch.randn(64, 4)]
        args = transformers.TrainingArguments("saved", save_strategy="no", report_to=[])
        with weir.torch.DistributedOptimizer(torch.optim.SGD(model.parameters()), model) as own:
            transformers.Trainer(model, args, train_dataset=data, optimizers=(own, None)).train()
    """)
    done = job.weir("run", *command, settings={"cluster.workers": 2})
    assert done.returncode == 0, done.stderr
    assert done.stderr.count("seem to train on identical batches") == 1


def test_importing_weir_torch_imports_no_framework(job):
    command = job.script("""
        assert not {"transformers", "accelerate", "lightning", "peft"} & sys.modules.keys()
        weir.torch.DistributedOptimizer(inner, model).close()
    """)
    assert job.weir("run", *command).returncode == 0
