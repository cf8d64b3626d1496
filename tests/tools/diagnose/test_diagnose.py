"""The `diagnose` command, and `gradmatrix.watch` as a user calls it."""

import json
import subprocess
import textwrap

import pytest

from gradmatrix.watch import watch
from support import COMMAND, ROOT, call, tiered

HEAD = """\
import sys
import torch
from torch import nn

torch.manual_seed(0)
actor, critic = nn.Linear(3, 3), nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, 1))
optimizer = torch.optim.SGD(critic.parameters(), lr=0.1)
"""
EARLY_STEP = """
while True:
    value = critic(actor(torch.randn(4, 3)))
    value.pow(2).mean().backward(retain_graph=True)
    optimizer.step()
    value.mean().backward()
"""
HEALTHY = """
while True:
    optimizer.zero_grad()
    critic(torch.randn(4, 3)).pow(2).mean().backward()
    optimizer.step()
"""


@pytest.fixture
def write(tmp_path):
    def write(body, name="train.py"):
        (tmp_path / name).write_text(HEAD + textwrap.dedent(body), encoding="utf-8")
        return name

    return write


@pytest.fixture
def diagnose(gradmatrix, python_of, write):
    def diagnose(body, *arguments, release="1.4"):
        return gradmatrix("diagnose", write(body), "--python", python_of(release), *arguments)

    return diagnose


@pytest.fixture
def python(python_of, write, tmp_path):
    """A release's own interpreter, with gradmatrix on its path and none of its dependencies."""

    def python(body, release):
        return subprocess.run(
            [python_of(release), write(body)],
            cwd=tmp_path,
            env={"PYTHONPATH": str(ROOT / "harness"), "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )

    return python


@pytest.mark.parametrize(
    ("release", "raised"), tiered(("1.4", False), ("1.5", True), ("2.16", True))
)
def test_both_lines_are_named_whether_or_not_torch_raises(
    write, tmp_path, python_of, release, raised
):
    command = ["diagnose", write(EARLY_STEP), "--json", "--python", python_of(release)]
    result = subprocess.run([*COMMAND, *command], cwd=tmp_path, capture_output=True, text=True)
    report = json.loads(result.stdout)
    (finding,) = report["findings"]
    assert (result.returncode, report["format"], report["error"]) == (1, 1, None)
    assert (finding["kind"], finding["raised"]) == ("saved-tensor-changed", raised)
    assert finding["count"] == (1 if raised else 9)  # it is stopped at the tenth step
    assert finding["tensor"] == {"name": "critic.2.weight", "shape": [1, 5]}
    assert finding["saved"]["file"] == finding["mutated"]["file"] == str(tmp_path / "train.py")
    assert (finding["saved"]["line"], finding["saved"]["module"]) == (10, "critic.2 (Linear)")
    assert (finding["mutated"]["line"], finding["mutated"]["source"]) == (12, "optimizer.step()")
    assert finding["lesson"] == "step_between_backwards"
    assert ("RuntimeError: one of the variables needed" in result.stderr) == raised


def test_the_report_fits_a_terminal_and_keeps_source_as_text(diagnose):
    result = diagnose(EARLY_STEP.replace("step()", "step()  # \x1b[2J" + " long" * 200))
    assert result.status == 1
    assert max(map(len, result.out.splitlines())) <= 80
    assert "\x1b" not in result.out
    assert "changed train.py:12 | optimizer.step() # \\x1b[2J" in result.text
    assert "torch stayed silent" in result.text
    assert "gradmatrix show step_between_backwards" in result.text
    assert "Not watched: - What uncommon operations save" in result.text


def test_a_healthy_script_is_stopped_and_gets_its_arguments(diagnose):
    result = diagnose("print(sys.argv[1:])" + HEALTHY, "--steps", "6", "--json", "--", "--lr", "1")
    assert (result.status, result.json["findings"], result.json["steps"]) == (0, [], 6)
    assert "['--lr', '1']" in result.err


def test_an_all_clear_says_what_was_checked_and_a_note_does_not_fail_it(diagnose):
    body = "optimizer.add_param_group({'params': actor.parameters()})" + HEALTHY
    result = diagnose(body, "--verify", "--json")
    assert (result.status, result.json["findings"]) == (0, [])
    assert [note["tensor"]["name"] for note in result.json["notes"]] == ["actor.weight"]
    assert "not-finite" in result.json["checked"] and result.json["verified"] >= 3
    assert "Checked: " in result.text and "took no part in any loss" in result.text


def test_a_silent_fault_is_one_finding_at_its_line(diagnose):
    result = diagnose(HEALTHY.replace("pow(2)", "relu().mul(0).sqrt()"), "--json")
    (finding,) = result.json["findings"]
    assert (result.status, finding["kind"], finding["at"]["line"]) == (1, "not-finite", 11)
    assert "The derivative of sqrt made" in result.text


def test_a_short_run_says_that_piles_were_not_watched(diagnose):
    result = diagnose(HEALTHY, "--steps", "2")
    assert (result.status, "Graphs piling up, which takes 5 steps" in result.text) == (0, True)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("critic(torch.randn(3))", "No backward call was seen"),
        ("import os; os.kill(os.getpid(), 9)", "killed by SIGKILL"),
        ("sys.exit(3)", "error of its own"),
        (
            "import _thread, time\n"
            "_thread.start_new_thread(lambda: critic(torch.randn(3)).backward(), ())\n"
            "time.sleep(3)",
            "Backward calls on a thread that began before the watch",
        ),
    ],
)
def test_a_run_that_checked_nothing_does_not_pass(diagnose, body, words):
    result = diagnose(body)
    assert (result.status, words in result.text) == (2, True), result.text


@pytest.mark.slow
def test_an_unrelated_exception_is_the_scripts_own(write, tmp_path, python_of):
    body = "critic(torch.randn(3)).backward()\ncritic(torch.randn(7))"
    command = ["diagnose", write(body), "--json", "--python", python_of("2.16")]
    result = subprocess.run([*COMMAND, *command], cwd=tmp_path, capture_output=True, text=True)
    report = json.loads(result.stdout)
    assert (result.returncode, report["findings"]) == (2, [])
    assert (report["error"]["type"], report["error"]["place"]["line"]) == ("RuntimeError", 9)
    assert "cannot be multiplied" in result.stderr
    assert "worker/diagnose" not in result.stderr


@pytest.mark.slow
def test_findings_outlive_a_timeout(diagnose):
    result = diagnose(EARLY_STEP + "    __import__('time').sleep(600)", "--timeout", "10", "--json")
    assert (result.status, result.json["ending"]) == (1, "timeout")
    assert result.json["findings"][0]["mutated"]["line"] == 12


@pytest.mark.slow
def test_a_hook_registered_by_a_library_is_traced_to_its_line(diagnose, tmp_path):
    library = tmp_path / "site-packages" / "logger.py"
    library.parent.mkdir()
    library.write_text("def spy(model):\n    model[0].register_full_backward_hook(print)\n")
    body = """\
    sys.path.append(sys.path[0] + "/site-packages")
    import logger
    logger.spy(critic)
    critic[1] = nn.ReLU(inplace=True)
    try:
        critic(actor(torch.randn(4, 3)))
    except RuntimeError:
        pass
    """
    result = diagnose(body, "--json", release="1.13")
    (finding,) = result.json["findings"]
    assert (result.status, finding["kind"]) == (1, "hook-meets-inplace")
    assert finding["registered"]["line"] == 10
    assert finding["registered"]["library"]["file"] == str(library)
    assert finding["registered"]["library"]["line"] == 2
    assert finding["mutated"]["module"] == "critic.1 (ReLU)"


@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_an_infinite_derivative_is_told_with_the_values_behind_it(write, tmp_path, release):
    script = write("nn.Parameter(torch.tensor([0.0, 4.0])).pow(0.5).sum().backward()")
    result = call("diagnose", script, "--torch", release, "--json", cwd=tmp_path)
    (finding,) = result.json["findings"]
    assert "had saved for it a tensor [2] of values from 0 to 4" in finding["detail"]


def test_two_releases_are_refused(write, tmp_path):
    result = call("diagnose", write(HEALTHY), "--torch", "1.4,1.5", cwd=tmp_path)
    assert (result.status, "one release at a time" in result.text) == (2, True)


@pytest.mark.parametrize("release", tiered("1.4", "2.16"))
def test_watch_reports_fails_a_test_and_leaves_torch_as_it_was(python, release):
    body = """
    from gradmatrix.watch import Kind, watch

    def state():
        owners = (torch, torch.Tensor, torch.autograd, torch.autograd.Function, nn.Module)
        held = [item for owner in owners for item in vars(owner).values() if callable(item)]
        return list(map(id, held)), sys.gettrace()

    with watch(quiet=True) as idle:
        pass
    before = state()
    with watch() as seen:
        gate = actor(torch.from_numpy(torch.randn(4, 3).numpy())).sigmoid()
        gate.data.mul_(2)
        gate.sum().backward()
        with watch(quiet=True) as inner:
            critic(torch.randn(3)).backward()
        with watch(quiet=True, verify=True) as unverified:
            pass
    assert "verify=True" in unverified.diagnosis.unchecked[0].what
    assert state() == before
    assert [finding.kind for finding in seen.findings] == [Kind.CHANGED]
    inner.check()
    for failing in (idle, seen):
        try:
            failing.check()
        except AssertionError as error:
            print(error)
    """
    result = python(body, release)
    assert result.returncode == 0, result.stderr
    assert "backward was never called" in result.stdout
    for stream in (result.stdout, result.stderr):
        assert "gate.data.mul_(2)" in stream
        assert "1 finding in 2 backward calls" in stream


@pytest.mark.slow
def test_watch_takes_a_model_that_was_compiled_before_it_began(python):
    body = """
    from gradmatrix.watch import watch

    compiled, x = torch.compile(critic, backend="aot_eager", fullgraph=True), torch.randn(4, 3)
    (plain,) = torch.autograd.grad(compiled(x).sum(), critic[0].weight)
    with watch() as seen:
        for _ in range(6):
            optimizer.zero_grad()
            compiled(x).sum().backward()
    seen.check(allow_unchecked=True)
    assert "torch.compile" in str(seen.diagnosis.unchecked[0])
    assert torch.equal(critic[0].weight.grad, plain)
    """
    result = python(body, "2.16")
    assert result.returncode == 0, result.stderr


def test_watch_without_torch_says_what_to_do():
    with pytest.raises(ModuleNotFoundError, match="--torch latest"), watch():
        pass
