"""The runner that `compare` and `diagnose` share: how a script starts and stops."""

import json
import textwrap

import pytest

from gradmatrix.errors import GradmatrixError
from gradmatrix.runner import targets
from gradmatrix.runner.isolation.guard import guarding
from gradmatrix.runner.request import Request
from gradmatrix.runner.scripts import UNTOUCHED, Ending, launch, script_at
from gradmatrix.runner.supply import Interpreter
from support import call, snapshot

HEAD = """
import atexit, json, os, pathlib, pickle, shutil, subprocess, sys, time
import torch
w, v = torch.ones(2, requires_grad=True), torch.ones(2, requires_grad=True)
def backward(): (w * v).sum().backward()
def sgd(p): return torch.optim.SGD([p], 0.1)
def train():
    optimizer = sgd(w)
    while True: backward(); optimizer.step()
"""


@pytest.fixture
def run(python_of, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(body, *args, release="1.4", name="train.py", tool=UNTOUCHED):
        (tmp_path / name).write_text(HEAD + textwrap.dedent(body))
        python = python_of(release)
        interpreter = Interpreter(targets.of_interpreter(str(python)), python)
        script, request = script_at(name, args), Request(steps=3, allow_writes=(tmp_path,))
        with guarding(request, [script.path], print) as guard:
            return launch(guard, interpreter, script, tool, {})

    return run


def test_the_script_is_main_with_its_own_arguments_and_neighbours(run, tmp_path):
    (tmp_path / "src").mkdir()
    (tmp_path / "src" / "steps.py").write_text("MINE = 1")
    body = "import steps; print(json.dumps([__name__, sys.argv, steps.MINE]), file=open('s', 'w'))"
    assert run(body, "--", "a b", name="src/train.py").ending is Ending.FINISHED
    assert json.loads((tmp_path / "s").read_text()) == [
        "__main__",
        ["src/train.py", "--", "a b"],
        1,
    ]


@pytest.mark.parametrize(
    ("setup", "loop", "backwards"),
    [
        pytest.param("", "backward()", 3, id="no-optimizer"),
        pytest.param("a = sgd(w)", "backward(); backward(); a.step()", 6, id="accumulation"),
        pytest.param(
            "a, b = sgd(w), sgd(v)", "backward(); a.step(); backward(); b.step()", 6, id="two"
        ),
        pytest.param("a, b = sgd(w), sgd(v)", "backward(); a.step()", 4, id="one-unused"),
        pytest.param("", "a = sgd(w); backward(); a.step()", 3, id="made-anew"),
        pytest.param("a = sgd(w)", "a.step(backward)", 3, id="closure"),
    ],
)
def test_an_endless_loop_is_stopped_after_its_steps(run, setup, loop, backwards):
    outcome = run(f"{setup}\nwhile True: {loop}")
    assert (outcome.ending, outcome.steps, outcome.backwards) == (Ending.STOPPED, 3, backwards)


def test_a_thread_of_a_class_in_another_of_the_users_files_is_waited_for(run, tmp_path):
    (tmp_path / "agent.py").write_text("import threading\nclass Agent(threading.Thread): pass")
    outcome = run("import agent; agent.Agent(target=lambda: (time.sleep(0.5), train())).start()")
    assert (outcome.ending, outcome.steps) == (Ending.STOPPED, 3)


def test_a_failure_before_the_script_starts_is_not_blamed_on_it(run):
    with pytest.raises(GradmatrixError, match=r"train\.py was not run"):
        run("train()", tool="gradmatrix.worker.no_such_tool")
    assert run("os._exit(1)").ending is Ending.DIED


def test_nothing_of_the_scripts_runs_after_the_stop(run, tmp_path):
    body = """
        atexit.register(open, "atexit", "w")
        try: train()
        except BaseException: open("except", "w")
        finally: open("finally", "w")
    """
    assert run(body).ending is Ending.STOPPED
    assert set(snapshot(tmp_path)) == {"train.py"}


def test_the_scripts_error_is_reported_with_its_line_and_cut(run):
    error = run("raise ValueError('x' * 100_000)").error
    assert (error.type, error.place.line) == ("ValueError", HEAD.count("\n") + 1)
    assert error.message.endswith("[cut]") and len(error.message) < 5000
    assert run("sys.exit(3)").ending is Ending.RAISED


@pytest.mark.slow
def test_extra_packages_come_from_the_option_and_from_a_file(tmp_path):
    (tmp_path / "train.py").write_text(HEAD + "import addict, iniconfig\ntrain()")
    listing = "# pinned\r\ntorch==9.9  # the release decides\r\niniconfig==2.0.0\r\n"
    (tmp_path / "requirements.txt").write_text(listing, encoding="utf-16")
    options = ("--with", "addict==2.4.0", "-r", "requirements.txt", "--precision", "float64")
    result = call("compare", "--json", "--torch", "1.4,1.5", *options, "train.py", cwd=tmp_path)
    assert result.json["verdict"] == "same", result.text
