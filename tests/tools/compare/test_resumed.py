"""`compare --against resumed`, on one script that can lose each part of its state."""

import pytest

from support import call, tiered

SCRIPT = """
import copy, os, sys, torch
from torch import nn

lost = sys.argv[1]
torch.manual_seed(0)
X, Y = torch.randn(40, 8, 3), torch.randn(40, 8, 1)
model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(0.2), nn.Linear(4, 1))
average = copy.deepcopy(model).eval()
optimizer = torch.optim.Adam(model.parameters(), 0.01)
scheduler = torch.optim.lr_scheduler.StepLR(optimizer, 20)
parts = dict(model=model, average=average, optimizer=optimizer, scheduler=scheduler)
start = seen = 0
if "--resume" in sys.argv:
    saved = torch.load("last.pt")
    for name, part in parts.items():
        if name != lost:
            part.load_state_dict(saved["model" if lost == "crash" else name])
    start = 0 if lost == "step" else saved["step"]
    seen = 0 if lost == "counter" else saved["step"]
    if lost != "random":
        torch.set_rng_state(saved["random"])
end = 12 if lost == "short" else 14 if lost == "end" and start else 40
for step in range(start, end):
    seen += 1
    optimizer.zero_grad()
    ((model(X[step]) - Y[step]).pow(2).mean() * seen).backward()
    optimizer.step()
    scheduler.step()
    for old, new in zip(average.parameters(), model.parameters()):
        old.data.lerp_(new.data, 0.1)
    if step % 12 == 11 and lost != "all":
        state = {name: part.state_dict() for name, part in parts.items()}
        torch.save({**state, "step": step + 1, "random": torch.get_rng_state()}, "draft.pt")
        os.replace("draft.pt", "last.pt")
"""
TWO_OPTIMIZERS = """
import sys, torch
from torch.optim.lr_scheduler import StepLR

class Own(StepLR):
    pass

lost, start = sys.argv[1], int("--resume" in sys.argv)
nets = [torch.nn.Linear(3, 1), torch.nn.Linear(3, 1)]
optimizers = [torch.optim.SGD(each.parameters(), 0.1) for each in nets]
first = (Own if lost == "subclass" else StepLR)(optimizers[0], 2)
second = StepLR(optimizers[1], 2)
parts = [*nets, *optimizers, first, second]
for part, state in zip(parts, torch.load("last.pt") if start else ()):
    if part is not first or lost not in ("subclass", "twin"):
        part.load_state_dict(state)
for epoch in range(start, 3):
    for step in range(6):
        for n in range(1 if start and lost == "stepping" else 2):
            optimizers[n].zero_grad()
            nets[n](torch.ones(3)).pow(2).sum().backward()
            optimizers[n].step()
    first.step()
    second.step()
    torch.save([each.state_dict() for each in parts], "last.pt")
"""


@pytest.fixture
def resumed(python_of, tmp_path):
    def resumed(lost, *options, release="1.4", script=SCRIPT):
        (tmp_path / "train.py").write_text(script)
        options += ("--against", "resumed", "--python", python_of(release), "--json")
        result = call("compare", "train.py", *options, "--", lost, cwd=tmp_path, traceback=True)
        assert [path.name for path in tmp_path.iterdir()] == ["train.py"]
        return result

    return resumed


@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_a_whole_checkpoint_gives_the_same_steps(resumed, release):
    result = resumed("nothing", "--resume-with", "--resume", release=release)
    assert (result.status, result.json["steps"], result.json["lost"]) == (0, 5, []), result.text


@pytest.mark.parametrize(
    ("lost", "named"),
    [
        ("optimizer", ["optimizer"]),
        pytest.param("model", ["weights", "buffers"], marks=pytest.mark.slow),
        pytest.param("average", ["weights"], marks=pytest.mark.slow),
        pytest.param("scheduler", ["scheduler"], marks=pytest.mark.slow),
        pytest.param("step", ["data"], marks=pytest.mark.slow),
        pytest.param("random", ["random"], marks=pytest.mark.slow),
        pytest.param("counter", ["other"], marks=pytest.mark.slow),
    ],
)
def test_the_state_that_was_lost_is_named(resumed, lost, named):
    result = resumed(lost, "--resume-with", "--resume")
    assert (result.status, [each["state"] for each in result.json["lost"]]) == (1, named), (
        result.text
    )


@pytest.mark.parametrize("lost", ["subclass", "twin"])
def test_a_lost_scheduler_is_named_before_the_rate_changes(resumed, lost):
    result = resumed(lost, "--resume-with", "--resume", script=TWO_OPTIMIZERS)
    assert (result.status, [each["state"] for each in result.json["lost"]]) == (1, ["scheduler"])


@pytest.mark.parametrize(("lost", "status"), [("nothing", 0), ("stepping", 2)])
def test_every_optimizer_must_go_on_stepping(resumed, lost, status):
    result = resumed(lost, "--resume-with", "--resume", script=TWO_OPTIMIZERS)
    assert (result.status, "more often" in result.json["reason"]) == (status, bool(status))


@pytest.mark.slow
def test_a_resumed_run_that_fails_is_different(resumed):
    result = resumed("crash", "--resume-with", "--resume")
    assert result.status == 1 and result.json["errors"][1]["type"] == "KeyError"


@pytest.mark.parametrize(
    ("lost", "options", "said"),
    [
        ("nothing", (), "did not load its checkpoint"),
        ("all", (), "saved no checkpoint in 40 steps"),
        ("short", (), "no step after its first checkpoint"),
        ("end", ("--resume-with", "--resume"), "the resumed run ended after 2 of 5"),
        ("nothing", ("--resume-with", "'--resume"), "cannot be split"),
    ],
)
def test_without_a_resume_there_is_no_verdict(resumed, lost, options, said):
    result = resumed(lost, *options)
    assert result.status == 2 and said in result.text, result.text
