"""`weir check`, `--set`, and errors in the command line."""

import pytest


def test_check_reports_sizes_that_a_run_confirms(project):
    sizes = project.json("check", "job.yaml")
    assert [layer["parameters"] for layer in sizes["layers"]] == [12_600, 0, 300_500, 2004]
    assert sizes["worker_model_bytes"] == 20 * sizes["parameters"]
    assert "315,104 in 7 blocks" in project.weir("check", "job.yaml").stdout
    summary = project.json("run", "job.yaml")
    assert summary["steps"] == sizes["steps"]
    a_step = summary["bytes_pulled"] / (2 * summary["steps"])
    assert a_step == pytest.approx(sizes["pull_bytes_per_step"], rel=0.06)


def test_set_takes_lists_and_repeats_in_any_position(project):
    servers = 'cluster.servers=["127.0.0.1:1", "[::1]:2", "localhost:3"]'
    sizes = project.json("check", "--set", servers, "job.yaml", "--set", "cluster.workers=5")
    assert (sizes["shards"], sizes["workers"]) == (3, 5)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ([], "no command given"),
        (["rnu", "job.yaml"], "unknown command 'rnu'; did you mean 'run'?"),
        (["run"], "JOB is required"),
        (["run", "job.yaml", "--fast"], "--fast"),
        (["run", "absent.yaml"], "absent.yaml: No such file or directory"),
        (["run", "job.yaml", "--device", "tpu"], "--device: expected auto, cpu, cuda or cuda:N"),
        (["run", "job.yaml", "--set", "output=job.yaml"], "output: cannot create job.yaml"),
        (["run", "job.yaml", "--set", "security.mode=tls"], "weir certs"),
        (["check", "job.yaml", "--set", 'seed="\\e[2J\\n"'], r"found '\x1b[2J\x0a'"),
        (["worker", "job.yaml"], "cluster.servers: a count only serves `weir run`"),
        (["server", "job.yaml", "--shard=1", "--set=cluster.servers=[localhost:1]"], "--shard 1"),
    ],
)
def test_a_wrong_command_line_exits_with_2_and_a_one_line_error(project, words, message):
    assert message in project.refusal(*words)
