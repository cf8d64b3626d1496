"""Real torch comes from the user's own store. Everything else a test writes is temporary."""

import os
import re
import shutil
import subprocess
import sys
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from support import EVERYDAY, ROOT, call

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.load_profile("seeded")

# Without bytecode, every call of the command compiles the harness again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


RUNNING = SimpleNamespace(slow=False)


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup(item):
    RUNNING.slow = bool(item.get_closest_marker("slow"))


def allowed(releases):
    assert RUNNING.slow or releases in EVERYDAY, f"mark this test `slow`: it needs torch {releases}"
    return releases


@pytest.fixture(scope="session")
def python_of(tmp_path_factory):
    @cache
    def built(release):
        result = call("envs", "python", release, cwd=tmp_path_factory.mktemp("envs"))
        assert result.status == 0, result.err
        return Path(result.out.strip())

    return lambda release: built(allowed(release))


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    return tmp_path_factory.mktemp("home")


@pytest.fixture
def gradmatrix(tmp_path, home):
    """The command, with a store that holds no environment."""

    def gradmatrix(*arguments, env=None):
        return call(*arguments, cwd=tmp_path, env={"GRADMATRIX_HOME": home, **(env or {})})

    return gradmatrix


@pytest.fixture
def run(gradmatrix, python_of):
    """`run --json` on torch 1.4.0, which imports fastest."""
    return partial(gradmatrix, "run", "--json", "--device", "cpu", "--python", python_of("1.4"))


@pytest.fixture
def run_on(tmp_path):
    """`run --json` on releases from the user's store, never from its cache."""

    def run_on(releases, *arguments):
        fixed = ("--json", "--no-cache", "--device", "cpu")
        return call("run", *fixed, "--torch", allowed(releases), *arguments, cwd=tmp_path)

    return run_on


@pytest.fixture
def checkout(tmp_path):
    """A copy of the checkout that a test may edit and publish in, and its command."""
    folder = tmp_path / "checkout"
    shutil.copytree(ROOT, folder, ignore=shutil.ignore_patterns(".*", "gradmatrix-results"))

    def call_there(*arguments, env=None, **how):
        return call(
            *arguments, cwd=folder, env={"PYTHONPATH": folder / "harness", **(env or {})}, **how
        )

    python = partial(call_there, command=[sys.executable])
    return SimpleNamespace(folder=folder, call=call_there, python=python)


@pytest.fixture
def own_environment(python_of, tmp_path):
    """A user's environment that holds some of torch 1.4.0's packages, and its site-packages."""

    def own_environment(*packages):
        folder, real = tmp_path / "own", python_of("1.4")
        subprocess.run([real, "-m", "venv", "--without-pip", folder], check=True)
        (site,) = folder.glob("lib/*/site-packages")
        for package in packages:
            for path in real.parents[1].glob(f"lib/*/site-packages/{package}*"):
                if re.match(rf"{package}\b", path.name):
                    (site / path.name).symlink_to(path)
        return folder / "bin" / "python", site

    return own_environment


@pytest.fixture(scope="session")
def far(python_of, tmp_path_factory):
    """A Python with torch 2.16, to which `stand_in_device.py` is added as a plug-in."""
    folder, real = tmp_path_factory.mktemp("far"), python_of("2.16")
    subprocess.run([real, "-m", "venv", "--without-pip", folder], check=True)
    (site,), (theirs,) = (each.glob("lib/*/site-packages") for each in (folder, real.parents[1]))
    (site / "torch.pth").write_text(str(theirs))
    shutil.copy(ROOT / "tests/stand_in_device.py", site)
    (record := site / "stand_in_device-1.dist-info").mkdir()
    (record / "METADATA").write_text("Metadata-Version: 2.1\nName: stand-in-device\nVersion: 1\n")
    (record / "entry_points.txt").write_text("[torch.backends]\nfar = stand_in_device:load\n")
    return folder / "bin" / "python"


@pytest.fixture(scope="module")
def browser():
    names = ("chromium", "chromium-browser", "google-chrome")
    path = next(filter(None, map(shutil.which, names)), None)
    if path is None and not os.environ.get("GRADMATRIX_REQUIRE_BROWSER"):
        pytest.skip("no Chromium or Chrome is on PATH")
    from playwright.sync_api import expect, sync_playwright

    # The default of five seconds is too short for a large page on a busy machine.
    expect.set_options(timeout=60_000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path)


@pytest.fixture
def page(browser):
    """Any console message, script error, failed load or use of the network fails the test."""
    context = browser.new_context(offline=True)
    page, troubles = context.new_page(), []
    for event in ("console", "pageerror", "requestfailed", "dialog"):
        page.on(event, lambda trouble: troubles.append(trouble))
    yield page
    context.close()
    assert troubles == []
