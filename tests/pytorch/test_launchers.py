"""Scripts that `weir run` and `weir worker` start, with signals, exceptions and forks."""

import json
import re
import signal
import sys
from collections import Counter

import pytest

from tests.harness.paths import ROOT
from tests.harness.processes import Process, wait_for

ENDLESS = """
    optimizer = weir.torch.DistributedOptimizer(inner, model)
    note(moments=int(inner.state[model.bias].get("step", 0)), step=optimizer.global_step)
    while optimizer.global_step < int(sys.argv[1]):
        learn(optimizer)
    optimizer.close()
"""


def summary(job):
    return json.loads((job.folder / "out" / "summary.json").read_text())


@pytest.mark.parametrize("mode", ["sync", "ssp", "async"])
def test_workers_with_10_13_and_0_batches_all_exit_0(job, mode):
    command = job.script("""
        optimizer = weir.torch.DistributedOptimizer(inner, model)
        place = optimizer.rank, optimizer.world_size
        for _ in range([10, 13, 0][optimizer.rank]):
            learn(optimizer)
        optimizer.close()
        note(place=place, leader=optimizer.is_leader, bias=model.bias.tolist())
    """)
    cluster = job.serve(3, {"consistency.mode": mode})
    done = job.weir("worker", "--processes=3", "--name=gpu", *command)
    assert done.returncode == 0, done.stderr
    workers = cluster.finish()["workers"]
    assert sorted(each["steps"] for each in workers) == [0, 10, 13]
    assert sorted(each["name"] for each in workers) == ["gpu-0", "gpu-1", "gpu-2"]
    notes = [each for (each,) in job.notes().values()]
    assert sorted(each["place"] for each in notes) == [[0, 3], [1, 3], [2, 3]]
    assert sum(each["leader"] for each in notes) == 1
    assert [each["bias"] for each in notes] == [job.saved()["bias"].tolist()] * 3


@pytest.mark.parametrize(
    "failure", ["raise ValueError('bad batch')", "os.kill(os.getpid(), signal.SIGKILL)"]
)
def test_with_forked_loaders_the_loss_of_the_leader_skips_no_sample(job, failure):
    command = job.script(f"""
        optimizer = weir.torch.DistributedOptimizer(inner, model)
        will_fail = optimizer.is_leader
        sampler = optimizer.sampler(range(200), batch_size=4, epochs=2)
        for count, rows in enumerate(DataLoader(range(200), batch_sampler=sampler, num_workers=2)):
            if will_fail and count == 7:
                {failure}
            learn(optimizer)
            note(rows=rows.tolist(), leader=optimizer.is_leader)
        optimizer.close()
    """)
    cluster = job.serve(2)
    done = job.weir("worker", "--processes=2", *command)
    assert done.returncode == 1
    assert cluster.finish()["state"] == "finished"
    lost, survivor = sorted(job.notes().values(), key=len)
    assert (len(lost), survivor[0]["leader"], survivor[-1]["leader"]) == (7, False, True)
    uses = Counter(row for step in lost + survivor for row in step["rows"])
    assert (len(uses), min(uses.values())) == (200, 2)
    # After a kill, only the last step may be done again.
    assert uses.total() <= 400 + (4 if "kill" in failure else 0)
    if "raise" in failure:
        assert "its script raised ValueError: bad batch" in cluster.events("leave")[0]["detail"]


def test_run_passes_the_job_to_scripts_and_waits_for_them_after_it_ends(job):
    command = job.script("""
        os.chdir("/")
        with weir.torch.DistributedOptimizer(inner, model, job="elsewhere.yaml") as optimizer:
            learn(optimizer)
        time.sleep(3)
        print("after", os.environ["LOCAL_RANK"], sys.argv[1:])
    """)
    done = job.weir("run", "--json", *command, "--set", "[a, b]", settings={"cluster.workers": 2})
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["state"] == "finished"
    assert "worker 1: after 1 ['--set', '[a, b]']" in done.stderr
    assert "beta1 0.9 acts as 0.5" in done.stderr


@pytest.mark.parametrize("failure", ["os.kill(os.getpid(), signal.SIGKILL)", "raise ValueError"])
def test_run_succeeds_when_a_script_is_lost_just_before_the_end(job, failure):
    command = job.script(f"""
        optimizer = weir.torch.DistributedOptimizer(inner, model)
        learn(optimizer)
        if optimizer.is_leader:
            {failure}
        optimizer.close()
    """)
    done = job.weir(
        "run", *command, settings={"cluster.workers": 2, "cluster.start_timeout": "never"}
    )
    assert done.returncode == 0, done.stderr
    assert "finished: 1 steps" in done.stdout


def test_a_forked_process_cannot_step_and_its_exit_leaves_the_worker_in_the_job(job):
    command = job.script("""
        optimizer = weir.torch.DistributedOptimizer(inner, model)
        if os.fork() == 0:
            optimizer.step()
        os.wait()
        learn(optimizer)
        optimizer.close()
    """)
    done = job.weir("run", *command)
    assert done.returncode == 0, done.stderr
    assert "a forked process cannot use its parent's optimizer" in done.stderr


def test_ctrl_c_on_run_stops_at_a_checkpoint_with_the_optimizers_state(job):
    command = job.script(ENDLESS)
    with Process(["run", "job.yaml", *command, 10**9], job.folder) as run:
        wait_for(lambda: re.search(r"step [\d,]+", run.log))
        run.popen.send_signal(signal.SIGINT)
        assert run.wait() == 75, run.log
    steps = summary(job)["steps"]
    assert job.weir("run", *command, steps + 3).returncode == 0
    resumed = max((notes[0] for notes in job.notes().values()), key=lambda each: each["step"])
    assert resumed["step"] == steps > 0
    assert resumed["moments"] == steps
    assert summary(job)["steps"] == steps + 3


def test_sigterm_makes_a_script_leave_with_75(job):
    cluster = job.serve(1)
    with Process(["worker", "job.yaml", *job.script(ENDLESS), 10**9], job.folder) as worker:
        cluster.await_training(1)
        worker.popen.terminate()
        assert worker.wait() == 75, worker.log
    assert "told to leave" in wait_for(lambda: cluster.events("leave"))[0]["detail"]


def test_ctrl_c_interrupts_a_wait_while_other_threads_run(job):
    job.serve(2)
    command = job.script("""
        import threading
        threading.Timer(1, os.kill, [os.getpid(), signal.SIGINT]).start()
        try:
            weir.torch.DistributedOptimizer(inner, model)
        except KeyboardInterrupt:
            sys.exit(42)
    """)
    assert job.weir("worker", *command).returncode == 42


@pytest.mark.parametrize(
    ("body", "status", "message"),
    [
        ("import missing", 1, "No module named 'missing'"),
        ("", 1, "worker 0 has ended without closing"),
        ("learn(weir.torch.DistributedOptimizer(inner, model))", 1, "ended without close()"),
        (
            "weir.torch.DistributedOptimizer(inner, model).close(); sys.exit(3)",
            1,
            "exited with status 3",
        ),
    ],
)
def test_run_fails_if_its_script_fails(job, body, status, message):
    done = job.weir("run", *job.script(body))
    assert done.returncode == status
    assert message in done.stderr


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run"], "has no model, data or training"),
        (["run", "--", "train.py"], "put `python` before it"),
        (["run", "--device=cpu", "--", "true"], "a script chooses its own device"),
        (
            ["worker", '--set=cluster.servers=["127.0.0.1:1"]', "--processes=0", "--", "true"],
            "--processes",
        ),
    ],
)
def test_a_wrong_command_line_gives_a_one_line_error(job, words, message):
    done = job.weir(*words)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert message in done.stderr


def test_the_transformer_example_learns(job):
    example = ROOT / "examples" / "pytorch"
    job.path.write_text((example / "job.yaml").read_text())
    (job.folder / "text").write_text("the quick brown fox jumps over the lazy dog. " * 100)
    done = job.weir(
        "run", "--", sys.executable, example / "char_transformer.py", "text", "--windows=1600"
    )
    assert done.returncode == 0, done.stderr
    assert float(done.stdout.split("held-out loss ")[1].split()[0]) < 0.5


def test_a_script_job_reports_its_automatic_ratio_and_is_in_the_trace(job):
    command = job.script(ENDLESS)
    done = job.weir("run", "--set=compression.ratio=auto", "--trace=trace.json", *command, "20")
    assert done.returncode == 0, done.stderr
    assert 20 <= summary(job)["auto_ratio"] <= 10000
    events = json.loads((job.folder / "trace.json").read_text())
    (script,) = (each["pid"] for each in events if each.get("args") == {"name": "worker 0"})
    assert sum(each["name"] == "compute" and each["pid"] == script for each in events) >= 19
