"""Installing, evicting and sharing environments, against a local index."""

import os
import re
import shutil
import signal
import threading
from functools import partial

import psutil
import pytest
from packaging.version import Version

from gradmatrix.releases import resolve, store, table
from gradmatrix.releases.uv import Index
from local_index import BALLAST, LocalIndex
from support import alive, call, finish, start, wait_for, write_case

pytestmark = pytest.mark.slow

CACHED = "data_alias_write"
THREE = "1.4,1.5,1.8"
WAITS = """
import time
from pathlib import Path
def broken():
    Path(__file__).with_name("running").touch()
    while not Path(__file__).with_name("go").exists():
        time.sleep(0.05)
    return gradient()
"""


@pytest.fixture
def index(python_of):
    with LocalIndex() as index:
        for torch, torchvision in (("1.4.0", "0.5.0"), ("1.5.1", "0.6.1"), ("1.8.1", "0.9.1")):
            index.add_release(python_of(torch), torch, torchvision)
        threading.Thread(target=index.serve_forever, args=(0.05,), daemon=True).start()
        yield index
        index.flowing.set()
        index.shutdown()


@pytest.fixture
def begin(index, tmp_path):
    """Start the command with an empty store, on the local index."""

    def begin(*arguments, env=None):
        ours = {"GRADMATRIX_HOME": tmp_path / "home", "GRADMATRIX_INDEX_URL": index.url}
        ours |= {"CUDA_VISIBLE_DEVICES": "", "UV_PYTHON_DOWNLOADS": "never"}
        return start(*arguments, cwd=tmp_path, env=ours | (env or {}))

    return begin


@pytest.fixture
def local(begin):
    return lambda *arguments, **how: finish(begin(*arguments, **how))


def verdicts(result):
    return {cell["torch"]: cell["verdict"] for cell in result.json["cells"]}


def installed(local):
    return [row["torch"] for row in local("envs", "list", "--json").json["environments"]]


def test_a_run_announces_installs_and_then_needs_no_environment(local, index, tmp_path):
    run = partial(local, "run", CACHED, "--torch", "1.4", "--json")
    first = run()
    assert (first.status, first.json["findings"]) == (0, [])
    assert first.err.index("Will download about 10 MB") < first.err.index("installing")
    assert local("envs", "list", "--json").json["bytes"] > BALLAST

    assert local("envs", "prune", "--json").json["removed"] == ["1.4.0"]
    assert store.size_of([tmp_path / "home"]) < BALLAST / 10
    assert run().out == first.out
    assert (installed(local), index.torch_downloads()) == ([], ["1.4.0"])


def test_a_run_stays_inside_its_budget(begin, local, tmp_path):
    """Before an install 70 MB must be free, and each environment keeps 10 MB."""
    process = begin(
        "run", write_case(tmp_path), "--torch", THREE, "--json", "--disk-budget", "75MB"
    )
    peak = 0
    while process.poll() is None:
        peak = max(peak, store.size_of([tmp_path / "home"]))
    assert set(verdicts(finish(process)).values()) == {"ok"}
    assert installed(local) == ["1.8.1"]
    assert BALLAST < peak < 2 * BALLAST


def test_too_little_disk_is_refused_before_downloading(local, index, tmp_path):
    result = local("run", write_case(tmp_path), "--torch", "1.4", "--json", "--disk-budget", "30MB")
    assert (result.status, verdicts(result)) == (2, {"1.4.0": "not-run"})
    assert "Raise --disk-budget" in result.err
    assert index.downloads == []


def test_the_budget_never_exceeds_the_free_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("GRADMATRIX_HOME", str(tmp_path))
    assert store.limit(10**18, in_store=0) < shutil.disk_usage(tmp_path).free


def test_the_next_release_is_fetched_while_this_one_runs_and_both_are_kept(begin, local, tmp_path):
    process = begin("run", write_case(tmp_path, WAITS), "--torch", THREE, "--json")
    wait_for((tmp_path / "running").exists)
    wait_for(lambda: installed(local) == ["1.4.0", "1.5.1"])
    assert local("envs", "prune", "--json").json["in_use"] == ["1.4.0", "1.5.1"]
    (tmp_path / "go").touch()
    assert set(verdicts(finish(process)).values()) == {"ok"}


def test_two_runs_at_once_share_one_small_store(begin, tmp_path):
    common = ("--torch", THREE, "--json", "--disk-budget", "75MB")
    runs = [begin("run", write_case(tmp_path, name=n), "--out", n, *common) for n in ("a", "b")]
    for result in map(finish, runs):
        assert (result.status, list(verdicts(result).values())) == (0, ["ok"] * 3)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGKILL])
def test_a_stopped_install_is_never_used_and_loses_nothing(begin, local, index, tmp_path, stop):
    assert local("run", CACHED, "--torch", "1.4").status == 0
    index.flowing.clear()
    process = begin("run", CACHED, "--torch", "1.4,1.5")
    wait_for(lambda: "1.5.1" in index.torch_downloads())
    family = psutil.Process(process.pid).children(recursive=True)
    # Ctrl-C reaches the controller alone here, which must end uv itself.
    (os.killpg if stop == signal.SIGKILL else os.kill)(process.pid, stop)
    finish(process)
    wait_for(lambda: not any(alive(member.pid) for member in family), seconds=10)
    assert installed(local) == ["1.4.0"]

    index.flowing.set()
    result = local("run", CACHED, "--torch", "1.4,1.5", "--json")
    assert verdicts(result) == {"1.4.0": "ok", "1.5.1": "ok"}
    assert re.search(r"torch 1\.4\.0: (\d+) cells, \1 from the cache", result.err)
    assert not list(tmp_path.glob("home/building/*"))


def test_a_failed_install_is_reported_and_not_cached(local, index, tmp_path):
    run = partial(local, "run", write_case(tmp_path), "--torch", "1.4", "--json")
    index.failing = True
    result = run()
    assert (result.status, verdicts(result), installed(local)) == (2, {"1.4.0": "not-run"}, [])
    assert "the install failed" in result.err
    index.failing = False
    assert verdicts(run()) == {"1.4.0": "ok"}


def test_a_release_with_no_wheel_here_fails_only_if_named(local, index, tmp_path):
    index.add("torch", "1.6.0", tag="cp38-cp38-win32")
    index.add("torchvision", "0.7.0")
    path = write_case(tmp_path)
    for releases, status in (("1.5..1.6", 0), ("1.5,1.6", 2)):
        result = local("run", path, "--torch", releases, "--json")
        assert (result.status, verdicts(result)) == (status, {"1.5.1": "ok", "1.6.0": "not-run"})
        assert "no wheel of it for" in result.text


def test_a_release_that_does_not_exist(local, tmp_path):
    result = local("run", write_case(tmp_path), "--torch", "1.4.0,1.4.7", "--json")
    assert (result.status, verdicts(result)) == (2, {"1.4.0": "ok", "1.4.7": "not-run"})
    assert "has no torch 1.4.7" in result.err


def test_a_missing_python_says_what_to_install(local, python_of, tmp_path):
    nowhere = str(tmp_path / "nowhere")
    names = ("PATH", "HOME", "PYENV_ROOT", "ASDF_DATA_DIR", "CONDA_EXE", "MAMBA_ROOT_PREFIX")
    bare = dict.fromkeys((*names, "XDG_DATA_HOME", "UV_PYTHON_INSTALL_DIR"), nowhere)
    result = local("envs", "python", "1.4", env=bare | {"GRADMATRIX_PYTHON": ""})
    assert result.status == 2
    assert "pyenv install 3.8" in result.err
    found = local("envs", "python", "1.4", env=bare | {"GRADMATRIX_PYTHON": python_of("1.4")})
    assert found.out.strip().endswith("bin/python")


@pytest.mark.parametrize("variable", ["UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"])
def test_the_users_own_index_setting_is_followed(local, index, variable):
    env = {"GRADMATRIX_INDEX_URL": "", variable: index.url}
    assert local("envs", "python", "1.4", env=env).status == 0
    assert index.torch_downloads() == ["1.4.0"]


def test_the_torch_backend_reaches_uv_and_gets_an_environment_of_its_own(local, index):
    """uv checks the name before it goes to the network."""
    result = local("envs", "python", "1.4", "--torch-backend", "abacus")
    assert result.status == 2
    assert "abacus" in result.err and "cu128" in result.err
    release = table.listed()[-1]
    names = {resolve.Recipe(release, Index(backend=b), False).name for b in (None, "cpu", "cu128")}
    assert len(names) == 3


def test_an_environment_with_another_torch_in_it_gives_no_verdict(
    local, index, python_of, tmp_path
):
    index.add_release(python_of("1.5"), "1.5.0", "0.6.0")
    result = local("run", write_case(tmp_path), "--torch", "1.5.0", "--json")
    assert (result.status, verdicts(result)) == (2, {"1.5.0": "not-run"})
    assert "imports torch 1.5.1" in result.err


def test_tomorrows_release_resolves_and_can_be_added(local, index, tmp_path, monkeypatch):
    for python in [f"cp3{minor}" for minor in range(11, 17)]:
        tag = f"{python}-{python}-manylinux_2_17_{os.uname().machine}"
        index.add("torch", "9.0.0", tag=tag)
        index.add("torchvision", "7.0.0", requires=["torch==9.0.0"], tag=tag)
    index.add("torchvision", "8.0.0", requires=["torch==9.1.0"])
    built = local("envs", "python", "newest", "--json").json
    assert built["torch"] == "9.0.0"
    assert ("torchvision", "7.0.0") in store.distributions(next(tmp_path.glob("home/envs/*")))

    table.listed()
    monkeypatch.setattr(table, "PINS", tmp_path)
    monkeypatch.setenv("GRADMATRIX_HOME", str(tmp_path / "home"))
    pins = resolve.add(Version("9.0.0"), Index(index.url)).read_text()
    assert "# python: 3.11-3.16" in pins
    assert "torchvision==7.0.0" in pins
    assert "127.0.0.1" not in pins


def test_extra_packages_are_layered_without_changing_the_environment(local, index, tmp_path):
    index.add("scale", "1.0", {"scale.py": "BY = 2"}, requires=["numpy", "torch"])
    index.add("scale", "2.0", {"scale.py": "BY = 1"})
    body = """
    CASE = {
        "raises": ["No module named 'scale'"],
        "packages": {"broken": "scale==1.0", "fixed": "scale==2.0", "broken_absent": "scale==3"},
    }
    def broken():
        import scale
        return {"x": gradient()["x"] * scale.BY}
    fixed = broken_without = broken_absent = broken
    """
    local("envs", "python", "1.4")
    (environment,) = tmp_path.glob("home/envs/*")
    before = store.distributions(environment)
    result = local("run", write_case(tmp_path, body), "--torch", "1.4", "--json")
    assert result.verdicts == {
        "broken": "silent-wrong",
        "broken_without": "raises",
        "broken_absent": "not-run",
        "fixed": "ok",
    }
    assert store.distributions(environment) == before
    assert index.torch_downloads() == ["1.4.0"]


def test_the_path_that_envs_python_prints_imports_torch(python_of, tmp_path):
    script = "import torch; print(torch.__version__)"
    assert call("-c", script, cwd=tmp_path, command=[python_of("1.8")]).out.startswith("1.8.1")
