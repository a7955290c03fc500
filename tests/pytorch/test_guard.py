"""A script's huge changes are refused, and its deliberate ones are not."""

import json

import pytest
from models import learn, loss, mlp
from torch.optim import SGD, Adagrad, Adam

OPTIMIZERS = {
    "sgd": lambda model: SGD(model.parameters(), 0.1, momentum=0.9),
    "adam": lambda model: Adam(model.parameters(), 0.01),
    "adagrad": lambda model: Adagrad(model.parameters(), 0.1),
}


def spoil(model, optimizer, how):
    """Takes one bad step."""
    group = optimizer.param_groups[0]
    rate = group["lr"]
    if how == "rate":
        group["lr"] = 1e6
    else:
        model[2].weight.data[0, 0] = how
    learn(model, optimizer, 0)
    group["lr"] = rate


@pytest.mark.parametrize(
    ("how", "kind"),
    [(1e6, "sgd"), (1e6, "adagrad"), (1e15, "adam"), ("rate", "sgd"), ("rate", "adam")],
)
def test_one_bad_step_is_refused_and_its_worker_learns_on(job, how, kind):
    def work(index):
        model = mlp()
        with job.wrap(OPTIMIZERS[kind](model), model) as optimizer:
            for step in range(300):
                if (index, step) == (1, 100):
                    spoil(model, optimizer, how)
                    assert model[2].weight.abs().max() < 10
                else:
                    learn(model, optimizer, index, step)
        return loss(model, 7, shape=(500, 8)).item()

    assert max(job.train(work, 2)) < 0.05
    assert job.summary["refused_pushes"] == 1
    (warning,) = job.summary["warnings"]
    assert "was refused, because it would change" in warning


def test_warm_up_restarts_unfreezing_and_loaded_weights_pass(job):
    def work(index):
        model = mlp(width=400)
        other = {name: 3 * value for name, value in mlp(seed=5, width=400).state_dict().items()}
        model[0].requires_grad_(False)
        with job.wrap(Adam(model.parameters()), model) as optimizer:
            for step in range(200):
                optimizer.param_groups[0]["lr"] = 0.02 if step % 50 > 30 else 1e-9 * (step % 50)
                model[0].requires_grad_(step >= 90)
                if step == 130:
                    model.load_state_dict(other)
                learn(model, optimizer, index, step)

    job.train(work, 2)
    assert (job.summary["refused_pushes"], job.summary["warnings"]) == (0, [])


def test_a_script_whose_loss_rises_is_warned_and_goes_back_without_its_later_state(job):
    script = job.script("""
        with weir.torch.DistributedOptimizer(inner, model) as optimizer:
            note(step=optimizer.global_step, state=len(inner.state))
            while optimizer.global_step < 400:
                optimizer.log(loss=1 if optimizer.global_step < 200 else 50)
                learn(optimizer)
    """)
    settings = {"checkpoint": {"every": 20, "keep": 2}}
    done = job.weir("run", *script, settings=settings)
    assert done.returncode == 0, done.stderr
    advice = done.stdout.partition("warning: training began to diverge")[2]
    healthy = advice.partition("--resume-from ")[2].split()[0]
    (first,) = job.notes()

    assert job.weir("run", "--resume-from", healthy, *script, settings=settings).returncode == 0
    ((resumed,),) = (notes for pid, notes in job.notes().items() if pid != first)
    assert 100 <= resumed["step"] <= 200
    assert resumed["state"] == 0


def test_only_a_new_jobs_first_change_passes_unchecked_however_late_it_comes(job):
    script = job.script("""
        with weir.torch.DistributedOptimizer(inner, model) as optimizer:
            for rate in map(float, sys.argv[1:]):
                optimizer.param_groups[0]["lr"] = rate
                learn(optimizer)
    """)
    for rates, refused in (([0, 0, 0, 0, 100, 100], 0), ([1e12, 0.1], 1)):
        done = job.weir("run", "--json", *script, *rates)
        assert json.loads(done.stdout)["refused_pushes"] == refused, done.stderr
