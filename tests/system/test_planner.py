"""`weir analyze`, `weir profile` and `weir plan`."""

import json
import math
import os
import re

import pytest

from tests.harness.paths import ROOT

CATALOG = """\
name,vcpus,memory_gb,gpu,gpus,usd_per_hour,spot_usd_per_hour
small,1,4,,0,0.10,0.03
large,8,32,,0,0.80,
tiny,1,0.01,,0,0.001,
"""
LONG = {"training.epochs": 1000, "training.scaling": "strong"}


@pytest.fixture
def priced(project):
    """A project with a catalog, and with a profile in which a step of 32 samples takes 1 s."""
    (project.folder / "machines.csv").write_text(CATALOG)
    assert project.weir("profile", "job.yaml", "--seconds=0.1").returncode == 0
    profile = json.loads((path := project.out / "profile.json").read_text())
    profile |= {"threads": 1, "fixed_compute_seconds": 0, "compute_seconds_per_sample": 1 / 32}
    for exchange in profile["exchanges"]:
        exchange |= {key: 0 for key in exchange if key.endswith("_seconds")}
    path.write_text(json.dumps(profile))
    return project


def plan(project, *words, settings=LONG):
    return project.json("plan", "job.yaml", "--catalog=machines.csv", *words, settings=settings)


def test_analyze_counts_a_step_and_times_it_by_the_roofline(project):
    found = project.json(
        "analyze", "job.yaml", "--tflops=1", "--gb-per-second=10", "--memory-gb=0.001"
    )
    assert found["parameters"] == project.json("check", "job.yaml")["parameters"]
    assert found["flops_per_step"] == 2 * 32 * (2 * 20 * 600 + 3 * 600 * 500 + 3 * 500 * 4)
    assert found["bytes_per_step"] == sum(layer["bytes_per_step"] for layer in found["layers"])
    assert found["step_seconds"] == pytest.approx(found["bytes_per_step"] / 7e9)
    assert (found["limit"], found["fits"]) == ("memory", False)
    assert project.json("analyze", "job.yaml", "--device=t4")["fits"]
    assert not project.out.exists()


def test_analyze_estimates_memory_and_traffic_from_a_parameter_count(project):
    found = project.json("analyze", "--parameters=1e9", settings={"cluster.servers": 4})
    assert found["push_bytes_per_step"] == pytest.approx(4e9 / 100, rel=0.02)
    assert found["shard_memory_bytes"] > 8e9 / 4


def test_a_projection_reads_a_table_of_runs(project):
    rows = [
        f"{n},{2 * n**-0.25 * noise},{10 * n**0.5}"
        for n, noise in ((1e2, 1), (1e3, 1.01), (1e4, 1))
    ]
    (project.folder / "runs.csv").write_text("\n".join(["samples,error,parameters", *rows]))
    words = ["analyze", "job.yaml", "--runs=runs.csv", "--target-error=0.02", "--device=t4"]
    found = project.json(*words)["projection"]
    assert found["samples_interval"][0] < 1e8 < found["samples_interval"][1]
    assert found["parameters"] == pytest.approx(1e5, rel=0.02)
    assert found["flops"] == pytest.approx(2 * 6 * 1e8 * 1e5, rel=0.05)
    assert "90% intervals" in project.weir(*words).stdout


def test_a_profile_measures_worker_and_shard_and_writes_only_its_own_file(project):
    found = project.json("profile", "job.yaml", "--seconds=0.3")
    assert os.listdir(project.out) == ["profile.json"]
    by_ratio = {each.get("ratio", 1): each for each in found["exchanges"]}
    for ratio in (1, 100):
        assert by_ratio[ratio]["push_bytes"] == pytest.approx(
            4 * found["parameters"] / ratio, rel=0.2
        )
    for key in ("encode_seconds", "fold_seconds", "publish_seconds"):
        assert all(each[key] > 0 for each in by_ratio.values())
    assert project.json("run", "job.yaml")["state"] == "finished"
    assert (project.out / "profile.json").exists()


def test_a_job_as_written_is_timed_with_its_link_and_its_slow_worker(priced):
    found = priced.json("plan", "job.yaml", "--worker-seconds=1,5", settings={"data.test": None})
    assert (found["steps"], found["bottleneck"]) == (2 * math.ceil(1001 / 64), "the slowest worker")
    assert found["train_seconds"] == pytest.approx(5 * found["steps"], rel=0.01)
    assert "links" in priced.json("plan", "job.yaml", "--link-mbit=0.01")["bottleneck"]


def test_a_plan_meets_the_deadline_and_its_job_file_is_valid_from_another_folder(priced):
    (priced.folder / "plans").mkdir()
    found = plan(priced, "--deadline=1h", "--write-job=plans/job.yaml")
    chosen = found["plan"]
    assert (chosen["machine"], chosen["spot"], chosen["server_machine"]) == ("small", True, "small")
    assert chosen["seconds"] <= 3600
    assert chosen["workers"] >= 9
    assert found["runners_up"]
    assert all(other["usd"] >= chosen["usd"] for other in found["runners_up"])
    assert found["saving_usd"] == pytest.approx(found["naive"]["usd"] - chosen["usd"])
    assert all(
        found["inputs"][kind] for kind in ("measured", "data_sheets", "assumed", "extrapolated")
    )
    written = priced.json("plan", "plans/job.yaml", "--profile=out/profile.json")
    assert written["steps"] == chosen["steps"]
    assert not plan(priced, "--deadline=1h", "--no-spot")["plan"]["spot"]
    shipped = f"--catalog={ROOT}/examples/catalog.csv"
    assert priced.json("plan", "job.yaml", shipped)["notes"] == []


@pytest.mark.parametrize(("zones", "share_between_zones"), [(1, 0), (2, 1 / 2), (3, 2 / 3)])
def test_traffic_between_zones_is_priced_by_its_bytes(priced, zones, share_between_zones):
    usd_per_gb = 1e-4  # so cheap that the shard keeps a machine of its own
    words = ["--deadline=1h", "--max-ratio=1", f"--usd-per-gb={usd_per_gb}"]
    chosen = plan(priced, *words, f"--zones={zones}")["plan"]
    assert (chosen["compression"], chosen["server_machine"]) == ("none", "small")
    # In each step every worker pushes and pulls all the weights as float32. An Ethernet frame of
    # 1,514 bytes carries 1,448 of those.
    dense_bytes = priced.json("check", "job.yaml")["dense_bytes_per_step"]
    gigabytes = chosen["steps"] * chosen["workers"] * 2 * dense_bytes * 1514 / 1448 / 1e9
    expected = gigabytes * share_between_zones * usd_per_gb
    assert chosen["traffic_usd"] == pytest.approx(expected, rel=0.01)


def test_an_impossible_goal_gets_the_reason_and_the_nearest_plan(priced):
    for goal, reason in (
        ("--deadline=1m", "the deadline is"),
        ("--budget=0.0001", "the budget is"),
    ):
        done = priced.weir("plan", "job.yaml", "--catalog=machines.csv", goal, "--json")
        found = json.loads(done.stdout)
        assert (done.returncode, found["possible"]) == (1, False)
        assert reason in done.stderr
        assert found["nearest"][0]["usd"] > 0


def test_a_target_loss_is_turned_into_steps(priced):
    assert "short run" in priced.refusal("plan", "job.yaml", "--target-loss=0.3")
    lines = [
        {"event": "evaluation", "steps": steps, "samples": 64 * steps, "test_loss": 10 / steps**0.5}
        for steps in range(10, 200, 10)
    ]
    (priced.out / "history.jsonl").write_text("\n".join(map(json.dumps, lines)) + '\n{"cut')
    found = priced.json("plan", "job.yaml", "--target-loss=0.25")
    assert found["steps"] == 1600
    assert "the loss" in found["inputs"]["extrapolated"][0]
    # The history has already reached this loss, so the step comes from there and not from the fit.
    assert priced.json("plan", "job.yaml", "--target-loss=2.5")["steps"] == 20
    (priced.out / "summary.json").write_text('{"parameters": 7}')
    assert "the same model" in priced.refusal("plan", "job.yaml", "--target-loss=0.25")


def write_losses(project, loss_at):
    lines = [
        {"event": "evaluation", "steps": steps, "samples": 64 * steps, "test_loss": loss_at(steps)}
        for steps in range(10, 200, 10)
    ]
    (project.out / "history.jsonl").write_text("\n".join(map(json.dumps, lines)))


@pytest.mark.parametrize(("noise", "poor"), [(0.001, False), (0.15, True)])
def test_a_target_loss_gets_a_range_of_steps_and_a_warning_if_the_fit_is_poor(priced, noise, poor):
    write_losses(priced, lambda steps: 10 / steps**0.5 + noise * (-1) ** (steps // 10))
    done = priced.weir("plan", "job.yaml", "--target-loss=0.6", "--json")
    least, most = json.loads(done.stdout)["steps_range"]
    assert least <= 278 <= (most or math.inf)
    assert ("the fit is poor" in done.stderr) == poor


def test_a_goal_that_is_out_of_reach_still_prints_json(priced):
    write_losses(priced, lambda steps: 1 + 10 / steps)
    for words in (["--target-loss=0.01"], ["--catalog=machines.csv", "--deadline=1s"]):
        done = priced.weir("plan", "job.yaml", "--json", *words, settings=LONG)
        assert done.returncode != 0
        assert json.loads(done.stdout)["possible"] is False


def test_a_written_job_has_no_empty_keys(priced):
    plan(priced, "--deadline=9h", "--write-job=planned.yaml", settings={**LONG, "data.test": None})
    assert "~" not in (priced.folder / "planned.yaml").read_text()


def test_exchanges_without_servers_are_planned_unless_the_job_has_tls(priced):
    found = plan(priced, "--exchanges=allgather", "--deadline=9h", "--write-job=peers.yaml")["plan"]
    assert (found["exchange"], found["servers"], found["spot"]) == ("allgather", 0, False)
    assert priced.json("check", "peers.yaml")["exchange"] == "allgather"
    assert "out-planned" in (priced.folder / "peers.yaml").read_text()
    words = ["plan", "job.yaml", "--catalog=machines.csv"]
    assert "TLS" in priced.refusal(*words, "--exchanges=allreduce", "--set=security.dir=tls")
    assert "inputs" in priced.refusal(*words, "--write-job=machines.csv")


def test_a_catalog_is_never_silently_misread(priced):
    def run(row, more=""):
        (priced.folder / "c.csv").write_text(f"name,vcpus,memory_gb,usd_per_hour,gpu{more}\n{row}")
        return priced.weir("plan", "job.yaml", "--catalog=c.csv")

    assert run("a,2,8,$0.07,none").returncode == 0
    assert "decimals or thousands" in run('a,2,8,"1,928",').stderr
    assert "a10g" in run("a,2,8,1,a10g").stderr
    assert "'spot_usd_per_hour'?" in run("a,2,8,1,,1", ",spot_usd_per_hr").stderr
    assert "twice" in run("a,2,8,1,,1,2", ",speed,speed").stderr


def test_a_catalog_may_come_from_a_spreadsheet(priced):
    expected = plan(priced)["plan"]
    text = re.sub(r"(\d)\.(\d)", r"\1,\2", CATALOG.replace(",", ";")).replace("\n", "\r\n")
    (priced.folder / "machines.csv").write_text(text.replace("name", "Name"), encoding="utf-8-sig")
    assert plan(priced)["plan"] == expected


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("usd_per_hour,", "price,", "one column 'usd_per_hour'"),
        ("0.80", "-1", "line 3, usd_per_hour"),
        ("0.80", "", "line 3, usd_per_hour: a number is missing"),
        ("large", "small", "twice"),
        ("32,,0", "32,,2", "their name is needed"),
    ],
)
def test_an_error_in_a_catalog_is_named(project, old, new, cause):
    (project.folder / "machines.csv").write_text(CATALOG.replace(old, new, 1))
    assert cause in project.refusal("plan", "job.yaml", "--catalog=machines.csv")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["analyze", "job.yaml", "--device=a1000"], "unknown GPU"),
        (["analyze", "job.yaml", "--tflops=nan"], "expected a number"),
        (["analyze"], "JOB, --description or --parameters"),
        (["plan", "job.yaml", "--deadline=2"], "with h, m or s"),
        (["plan", "job.yaml", "--deadline=2h"], "need --catalog"),
        (["plan", "job.yaml", "--profile=job.yaml"], "job.yaml"),
    ],
)
def test_a_wrong_command_line_gives_a_one_line_error(project, words, cause):
    assert cause in project.refusal(*words)
