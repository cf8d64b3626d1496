"""Each mistake gets its cause, a next step, status 2 and no traceback."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from support import write_case


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("run --torch 1.3", "starts at 1.4.0"),
        ("run --torch banana", "unknown torch release 'banana'"),
        ("run step_between_backward", "Did you mean step_between_backwards"),
        ("run missing.py", "no file or folder missing.py"),
        ("run .", "holds no case"),
        ("run --tocrh 1.4", "--torch"),
        ("run --device tpu", "cpu,cuda"),
        ("run --timeout nan", "positive number"),
        ("run --disk-budget lots", "like 20GB"),
        ("run --python nowhere/python", "no such interpreter"),
        ("run --out /dev/null/x", "Not a directory"),
        ("show nothing_like_it", "`gradmatrix show` lists"),
        ("show --torch 1.9.0", "gradmatrix run --torch 1.9.0"),
        ("report nowhere --out merged", "no folder nowhere"),
        ("envs python 1.4,1.5", "Give one"),
    ],
)
def test_bad_usage(gradmatrix, arguments, words):
    result = gradmatrix(*arguments.split())
    assert (result.status, result.out) == (2, "")
    assert words in result.text


def test_an_interpreter_without_torch_does_not_stop_the_others(run, tmp_path):
    subprocess.run(
        [find_uv_bin(), "venv", "-q", "-p", sys.executable, tmp_path / "bare"], check=True
    )
    result = run(write_case(tmp_path), "--python", tmp_path / "bare")
    assert (result.status, result.verdicts) == (2, {"broken": "ok"})
    assert "has no torch" in result.err


def test_an_interpreter_without_numpy(gradmatrix, own_environment, tmp_path):
    python, _ = own_environment("torch")
    result = gradmatrix("run", write_case(tmp_path), "--python", python)
    assert result.status == 2
    assert "has no numpy. Install numpy" in result.err


def test_without_torchvision_only_its_cases_are_not_run(gradmatrix, own_environment):
    python, _ = own_environment("torch", "numpy")
    cases = ("resnet_watch_hooks", "step_between_backwards")
    result = gradmatrix("run", *cases, "--python", python, "--device", "cpu", "--json")
    verdicts = {c["case"]: c["verdict"] for c in result.json["cells"] if c["variant"] == "fixed"}
    assert verdicts == {"resnet_watch_hooks": "not-run", "step_between_backwards": "ok"}
    assert result.status == 2
    assert "torchvision does not import" in result.text


def test_a_torch_that_does_not_import(gradmatrix, own_environment, tmp_path):
    python, packages = own_environment("numpy")
    (packages / "torch").mkdir()
    (packages / "torch" / "version.py").write_text("__version__ = '1.4.0'")
    (packages / "torch" / "__init__.py").write_text("raise OSError('libcudnn.so is missing')")
    result = gradmatrix(
        "run", write_case(tmp_path), "--python", python, "--json", "--device", "cpu"
    )
    assert (result.status, result.verdicts) == (2, {"broken": "not-run"})
    assert "libcudnn.so is missing" in result.text
