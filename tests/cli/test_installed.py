"""The wheel, away from the checkout, and the pytest plugin."""

import subprocess
import sys

import pytest
from uv import find_uv_bin

from support import ROOT, call

PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("installed")
    for step in (
        ["build", ROOT, "--python", sys.executable, "--out-dir", "dist"],
        ["venv", "env", "--python", sys.executable],
    ):
        subprocess.run([find_uv_bin(), "-q", *step], cwd=folder, check=True)
    (wheel,) = folder.glob("dist/*.whl")
    install = ["pip", "install", "--python", "env", f"{wheel}[pytest]"]
    subprocess.run([find_uv_bin(), "-q", *install], cwd=folder, check=True)
    return folder / "env" / "bin"


@pytest.mark.slow
def test_the_wheel_has_its_cases_pins_and_results(scripts, gradmatrix, tmp_path):
    def installed(*arguments):
        return call(*arguments, cwd=tmp_path, command=[scripts / "gradmatrix"])

    assert installed("show", "--json").out == gradmatrix("show", "--json").out
    result = installed("run", "step_between_backwards", "--torch", "1.4,1.5", "--no-cache")
    assert result.status == 0
    assert "1.4 silent-wrong, 1.5 raises" in result.out
    assert "No verdict differs" in result.err
    assert installed("publish").status == 2


@pytest.mark.slow
def test_an_installed_user_adds_the_corpus_to_their_suite(scripts, python_of, tmp_path):
    (tmp_path / "test_mine.py").write_text("def test_carried_loss(): assert 1")
    pytest_ = [scripts / "pytest", "-q", "-k", "carried_loss and not fixed and not tempting"]
    assert "1 passed" in call(cwd=tmp_path, command=pytest_).out
    result = call(
        "--gradmatrix", f"--gradmatrix-python={python_of('1.4')}", cwd=tmp_path, command=pytest_
    )
    assert "2 passed" in result.out


@pytest.mark.parametrize("path", ["cases", "cases/two_losses/step_between_backwards.py"])
def test_pytest_runs_one_test_per_variant(python_of, home, path):
    chosen = "step_between_backwards and not fused"
    arguments = (path, "-vv", "-k", chosen, f"--gradmatrix-python={python_of('1.4')}")
    result = call(*arguments, cwd=ROOT, command=PYTEST, env={"GRADMATRIX_HOME": home})
    assert result.status == 0
    assert "step_between_backwards.py::broken PASSED" in result.out
    assert "step_between_backwards.py::fixed_inputs SKIPPED" in result.out


@pytest.mark.slow
def test_pytest_fails_where_the_published_verdict_differs(scripts, python_of, tmp_path):
    (sheet,) = scripts.parent.glob("lib/*/site-packages/gradmatrix/data/*/*/torch-1.4.0-cpu.json")
    original = sheet.read_text()
    sheet.unlink()  # it is a hard link into uv's cache
    sheet.write_text(original.replace('"verdict":"leaks"', '"verdict":"ok"'))
    arguments = ("--gradmatrix", f"--gradmatrix-python={python_of('1.4')}", "-k", "history_leak")
    result = call(*arguments, cwd=tmp_path, command=[scripts / "pytest"])
    sheet.write_text(original)
    assert result.status == 1
    assert "leaks, but published as ok" in result.out


@pytest.mark.slow
def test_pytest_without_torch_fails_and_says_why(scripts, tmp_path):
    result = call("--gradmatrix", cwd=tmp_path, command=[scripts / "pytest"])
    assert result.status == 1
    assert "has no torch" in result.out


def test_no_other_collector_takes_a_case():
    arguments = ("cases/two_losses", "--collect-only", "--doctest-modules", "-opython_files=*.py")
    result = call(*arguments, cwd=ROOT, command=PYTEST)
    assert result.status == 0
    assert result.out.count("/step_between_backwards.py::broken\n") == 1
