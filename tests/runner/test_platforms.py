"""Other systems and later releases. Where one is imitated, it is by taking something away."""

import json
import os
import re
import shutil
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

import msgspec
import pytest

from gradmatrix import results
from gradmatrix.corpus import selection
from gradmatrix.releases import resolve, table, uv
from gradmatrix.results import baseline
from gradmatrix.runner import targets
from gradmatrix.verdict import Verdict
from gradmatrix.worker import processes
from machines import needs_namespaces
from support import ROOT, call, finish, start, tiered, wait_for, write_case

SCRIPTS = ROOT / "tests" / "scripts" / "platforms"


def site(tmp_path, code):
    """Variables under which every Python runs `code` first."""
    (tmp_path / "site").mkdir(exist_ok=True)
    (tmp_path / "site" / "sitecustomize.py").write_text(code)
    return {"PYTHONPATH": tmp_path / "site"}


@pytest.mark.slow
def test_no_library_of_an_old_release_asks_for_an_executable_stack(python_of):
    """glibc 2.41 refuses those, and 1.10 comes with one."""
    (library,) = python_of("1.10").parents[1].glob("lib/*/*/torch/lib/libtorch_cpu.so")
    with library.open("rb") as file:
        head = file.read(4096)
    start, size, count = struct.unpack_from("<32xQ14xHH", head)
    headers = dict(struct.unpack_from("<II", head, start + n * size) for n in range(count))
    assert headers[0x6474E551] == 6  # readable and writable


@pytest.mark.slow
def test_a_users_old_torch_is_allowed_its_executable_stack(python_of, monkeypatch):
    monkeypatch.setenv("GLIBC_TUNABLES", "glibc.malloc.check=0:glibc.rtld.execstack=1")
    variables = targets.of_interpreter(str(python_of("1.10"))).variables()
    assert variables["GLIBC_TUNABLES"] == "glibc.malloc.check=0:glibc.rtld.execstack=2"


@pytest.mark.slow
def test_without_fork_two_ranks_are_not_run_and_no_finding(gradmatrix, python_of, tmp_path):
    cases = ("ddp_no_sync_last_batch", "carried_loss")
    arguments = ("run", *cases, "--python", python_of("1.5"), "--device", "cpu", "--json")
    result = gradmatrix(*arguments, env=site(tmp_path, "import os; del os.fork"))
    assert (result.status, result.json["findings"]) == (0, [])
    skipped = {(c["case"], c["reason"]) for c in result.json["cells"] if c["verdict"] == "not-run"}
    ((case, reason),) = skipped
    assert case == cases[0] and "this platform" in reason and "fork" in reason


@pytest.mark.slow
@pytest.mark.parametrize(
    "message",
    ["Windows not yet supported for torch.compile", "Dynamo is not supported on Python 3.12+"],
)
def test_what_torch_refuses_on_a_platform_is_not_run(run, tmp_path, message):
    body = f"def broken(): return gradient()\ndef fixed(): raise RuntimeError({message!r})"
    result = run(write_case(tmp_path, body))
    assert (result.status, result.verdicts) == (0, {"broken": "ok", "fixed": "not-run"})


def test_a_cell_that_another_platforms_build_skips_is_no_finding():
    replace = msgspec.structs.replace
    published = results.published_sheet("1.4.0", "cpu")
    cells = [replace(cell, verdict=Verdict.NOT_APPLICABLE) for cell in published.cells]
    here = replace(published, cells=cells)
    there = replace(here, environment=replace(here.environment, platform="win32-AMD64"))
    assert list(baseline.findings(here, published))
    assert not list(baseline.findings(there, published))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("machine", "words"),
    [("aarch64", "needs macOS 14 or later, and this is macOS 13"), ("x86_64", "no wheel")],
)
def test_an_old_macos_is_told_what_it_needs(monkeypatch, machine, words):
    monkeypatch.setenv("MACOSX_DEPLOYMENT_TARGET", "13.0")
    options = ["--python", sys.executable, "--python-platform", f"{machine}-apple-darwin"]
    with pytest.raises(uv.UvError) as caught:
        resolve.lock(["torch==2.16.0"], options, uv.Index())
    assert words in str(resolve._explain(table.listed()[-1], caught.value))


@pytest.mark.parametrize("file", ["pyproject.toml", "config/uv/uv.toml"])
def test_a_required_uv_version_is_not_about_our_uv(tmp_path, monkeypatch, file):
    """The settings beside it still hold: without its index, uv finds no package."""
    path = tmp_path / file
    path.parent.mkdir(parents=True, exist_ok=True)
    head = "[tool.uv]\n" * (file == "pyproject.toml")
    path.write_text(f'{head}required-version = "==0.0.1"\nno-index = true\n')
    (tmp_path / "src").mkdir()
    monkeypatch.chdir(tmp_path / "src")
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    assert resolve.lock([], ["--python", sys.executable], uv.Index()) == []
    with pytest.raises(uv.UvError, match="index lookups were disabled"):
        resolve.lock(["six"], ["--python", sys.executable], uv.Index())


def test_every_release_with_inductor_has_setuptools():
    for release in table.listed():
        assert "\nsetuptools==" in release.pins
        declares_it = release.version.release >= (2, 11)
        assert declares_it or any(r.startswith("setuptools") for r in release.requirements)


@pytest.mark.slow
def test_xdist_measures_once(python_of, home, tmp_path):
    log = tmp_path / "workers"
    code = f"import sys\nif sys.argv[1:2] == ['job']: print('x', file=open({str(log)!r}, 'a'))"
    pytest_ = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-n", "2"]
    arguments = ("cases/two_losses", f"--gradmatrix-python={python_of('1.4')}")
    env = {"GRADMATRIX_HOME": home, **site(tmp_path, code)}
    result = call(*arguments, cwd=ROOT, command=pytest_, env=env)
    assert result.status == 0 and " passed" in result.out
    assert log.read_text().split() == ["x"]


def test_a_warning_on_backwards_own_thread_belongs_to_backward(run, tmp_path):
    body = """
    import warnings
    def broken():
        x = torch.ones(1, requires_grad=True)
        x.register_hook(lambda gradient: warnings.warn("from a hook"))
        x.backward()
        return gradient()
    """
    (warning,) = run(write_case(tmp_path, body)).cells["broken"]["observation"]["warnings"]
    assert warning["phase"] == "backward"


def test_the_notice_of_a_missing_cuda_context_is_noise(run, tmp_path):
    notice = "Attempting to run cuBLAS, but there was no current CUDA context!"
    body = f"import warnings\ndef broken(): warnings.warn({notice!r}); return gradient()"
    assert run(write_case(tmp_path, body)).verdicts == {"broken": "ok"}


SILENT_BUG = """
import torch
w = torch.ones(2, requires_grad=True)
for _ in range(6):
    y = w.exp()
    y.data.mul_(2)
    y.sum().backward()
"""
HIDDEN = {
    "saved": """
import builtins, torch._dynamo
real = dir
builtins.dir = lambda *of: [name for name in real(*of) if not name.startswith("_raw_saved_")]
""",
    "tracing": "import torch._dynamo; del torch._C._get_tracing_state",
    "modes": "import torch._dynamo; del torch.overrides._push_mode",
}


@pytest.mark.slow
@pytest.mark.parametrize("name", HIDDEN)
def test_a_torch_without_a_private_name_gives_no_all_clear(gradmatrix, python_of, tmp_path, name):
    (tmp_path / "train.py").write_text(SILENT_BUG)
    code = f"import sys\nif 'boot' in sys.argv[0]: exec({HIDDEN[name]!r}, {{}})"
    arguments = ("diagnose", "--python", python_of("latest"), "train.py")
    result = gradmatrix(*arguments, env=site(tmp_path, code))
    assert result.status == 2
    assert "No findings" not in result.text and "Upgrade gradmatrix" in result.text
    assert name == "modes" or "Silent changes to tensors that torch's operations" in result.text


@pytest.mark.slow
def test_watch_does_not_pass_a_block_that_it_could_not_check(python_of):
    block = "".join(f"    {line}\n" for line in SILENT_BUG.splitlines())
    code = f"{HIDDEN['saved']}\nfrom gradmatrix.watch import watch\nwith watch() as seen:\n{block}"
    env = {**os.environ, "PYTHONPATH": str(ROOT / "harness")}
    command = [python_of("latest"), "-c", f"{code}seen.check()"]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "Not checked" in done.stderr.partition("AssertionError")[2]


@pytest.mark.slow
def test_the_whole_corpus_ends_in_one_screen(gradmatrix, tmp_path):
    """Resumed from the published sheets, so that nothing needs to be measured."""
    for torch in ("1.4.0", "2.16.0"):
        results.write(tmp_path / "out", results.published_sheet(torch, "cpu"))
    arguments = ("run", "--torch", "1.4,2.16", "--device", "cpu", "--out", "out", "--resume")
    result = gradmatrix(*arguments)
    quick = {case.id: case for case in selection.select([]) if not case.settings.slow}
    cells = [c for c in results.published_sheet("2.16.0", "cpu").cells if c.case in quick]
    silent = {c.case for c in cells if c.verdict == "silent-wrong" and "broken" in c.variant}
    mistakes = sum(quick[name].rules.kind == "mistake" for name in silent)
    assert result.status == 0 and len(result.out.splitlines()) <= 38
    for words in (
        "on torch 1.4.0, 2.16.0",
        "step_between_backwards 1.4 silent-wrong, 2.16 raises",
        f"Silently wrong on 2.16.0 cpu: {len(silent) - mistakes} defects in torch",
        f"lets {mistakes} mistakes in user code pass",
        "Add --slow",
        "CUDA is not-run",
        "No verdict differs",
        "out/index.html",
    ):
        assert words in result.text
    assert len(gradmatrix(*arguments, "--full").out.splitlines()) > 1000
    assert len(json.loads(gradmatrix(*arguments, "--json").out)["cells"]) == 2 * len(cells)

    path = tmp_path / "out/results/torch-2.16.0-cpu.json"
    path.write_text(path.read_text().replace('"error":0.0', '"error":1.0'))
    result = gradmatrix(*arguments)
    assert result.status == 1 and len(result.out.splitlines()) <= 45
    assert "other than the published one" in result.out and "No verdict differs" not in result.text


def diagnosed(gradmatrix, python, *options, env):
    result = gradmatrix("diagnose", "--json", "--python", python, *options, "train.py", env=env)
    assert result.json["steps"] == 10, result.text
    return result


@pytest.mark.parametrize(
    ("release", "method", "length"),
    tiered(
        ("1.4", "copy", 56),
        ("1.4", "overlay", 150),
        ("latest", "copy", 56),
        ("latest", "copy", 150),
        ("latest", "overlay", 56),
        ("latest", "overlay", 150),
        ("latest", "none", 150),
    ),
)
@needs_namespaces
def test_a_loaders_workers_have_room_for_their_sockets(
    gradmatrix, python_of, tmp_path, release, method, length
):
    """macOS has a TMPDIR of 56 characters, and allows a socket's path 103."""
    prelude = """
import os, tempfile, torch
if torch.__version__ != "1.4.0":  # whose wheel lacks a library for it
    torch.multiprocessing.set_sharing_strategy("file_system")  # the only one on macOS
assert len(tempfile.gettempdir() + "/torch-shm-dir-XXXXXX/manager.sock") <= 103
print("TMPDIR", os.environ["TMPDIR"], os.path.realpath(os.environ["TMPDIR"]))
"""
    script = (SCRIPTS / "loader_workers.py").read_text()
    (tmp_path / "train.py").write_text(prelude + script)
    with tempfile.TemporaryDirectory(dir="/tmp") as name:
        (own := Path(f"{name}/".ljust(length, "x"))).mkdir(0o750)
        (own / "precious").touch()
        options = ("--isolation", method, "--timeout", 120)
        result = diagnosed(gradmatrix, python_of(release), *options, env={"TMPDIR": own})
        given, real = map(Path, re.search(r"TMPDIR (\S+) (\S+)", result.err).groups())
        assert result.status == 0 and real.is_relative_to(own)
        assert own.stat().st_mode & 0o777 == 0o750 and (own / "precious").exists()
        assert method == "none" or len(list(own.iterdir())) == 1
        assert given == own or not Path(*given.parts[:3]).exists()


def test_the_link_to_a_long_tmpdir_goes_after_a_kill_too(python_of, tmp_path):
    (own := tmp_path / ("x" * 70)).mkdir()
    (tmp_path / "train.py").write_text(
        "import os, time\nopen('told', 'w').write(os.environ['TMPDIR'])\ntime.sleep(600)"
    )
    arguments = ("diagnose", "--isolation", "none", "--python", python_of("1.4"), "train.py")
    process = start(*arguments, cwd=tmp_path, env={"TMPDIR": own})
    link = Path(wait_for(lambda: "".join(path.read_text() for path in tmp_path.glob("told"))))
    assert link.resolve() == own
    process.kill()
    finish(process)
    wait_for(lambda: not link.parent.exists() and not list(own.iterdir()), 20)


def test_in_a_copy_torch_hub_can_add_to_a_cache_that_is_not_the_platforms(
    gradmatrix, python_of, tmp_path, tmp_path_factory, monkeypatch
):
    """It uses ~/.cache on macOS too, where nothing else may have made that folder."""
    for name in ("XDG_CACHE_HOME", "TORCH_HOME"):
        monkeypatch.delenv(name, raising=False)
    download = """
import pathlib, torch
torch.save({"bias": 3}, "weights.pt")
assert torch.hub.load_state_dict_from_url(pathlib.Path("weights.pt").resolve().as_uri())["bias"]
w = torch.ones(2, requires_grad=True)
for _ in range(20): (w * w).sum().backward()
"""
    (tmp_path / "train.py").write_text(download)
    user = tmp_path_factory.mktemp("user")
    result = diagnosed(gradmatrix, python_of("1.4"), "--isolation", "copy", env={"HOME": user})
    assert result.status == 0 and not list(user.iterdir())


@pytest.mark.parametrize("release", tiered("1.4", "latest"))
def test_the_standard_library_is_known_however_sysconfig_spells_it(python_of, tmp_path, release):
    """Homebrew's gives a link to it. On Windows up to Python 3.10, one has Lib and one has lib."""
    code = """
import sysconfig
real = sysconfig.get_paths
sysconfig.get_paths = lambda *a, **k: {**real(*a, **k), "stdlib": real(*a, **k)["stdlib"].upper()}
"""
    shutil.copy(SCRIPTS / "overwritten.py", tmp_path / "train.py")
    arguments = ("diagnose", "--json", "--python", python_of(release), "train.py")
    result = call(*arguments, cwd=tmp_path, env=site(tmp_path, code), traceback=True)
    (finding,) = result.json["findings"]
    assert finding["mutated"]["source"] == "stack.close()  # <-"
    assert "contextlib.py" not in json.dumps(finding)


def test_our_own_files_are_known_when_imported_through_a_link(tmp_path):
    (tmp_path / "link").symlink_to(ROOT / "harness")
    code = (
        "from gradmatrix.worker.observe.places import __file__ as f, is_ours; print(f, is_ours(f))"
    )
    result = call(
        "-c", code, cwd=tmp_path, command=[sys.executable], env={"PYTHONPATH": tmp_path / "link"}
    )
    assert result.out.startswith(str(tmp_path / "link")) and result.out.endswith("True\n")


WINDOWS_PIPES = """
import ctypes, os, pathlib, select, signal, sys, threading, types

def peek(handle):
    if select.select([handle], [], [], 0)[0]:
        raise BrokenPipeError
    return 0, 0

sys.modules["_winapi"] = types.SimpleNamespace(PeekNamedPipe=peek)
sys.modules["msvcrt"] = types.SimpleNamespace(get_osfhandle=lambda descriptor: descriptor)
sys.platform = "win32"
ours, controllers = os.pipe()
os.dup2(ours, 0)
processes = types.ModuleType("processes")
exec(pathlib.Path(sys.argv[1]).read_text(), vars(processes))
del processes.select
print(processes.is_abandoned(), threading.active_count())
os.close(controllers)
print(processes.is_abandoned())
"""


def test_on_windows_nothing_waits_on_the_pipe_that_children_inherit(tmp_path):
    """A Python that starts while its input is being read there would hang."""
    arguments = ("-c", WINDOWS_PIPES, processes.__file__)
    result = call(*arguments, cwd=tmp_path, command=[sys.executable])
    assert result.out.split() == ["False", "1", "True"]


@pytest.mark.slow
def test_a_case_with_workers_runs_under_a_long_temporary_folder(gradmatrix, python_of, tmp_path):
    body = """
    def broken():
        torch.multiprocessing.set_sharing_strategy("file_system")
        list(torch.utils.data.DataLoader([torch.ones(2)], num_workers=1))
        return gradient()
    """
    (long := tmp_path / ("t" * 60)).mkdir()
    where = ("--python", python_of("2.16"), "--device", "cpu", "--json")
    result = gradmatrix("run", write_case(tmp_path, body), *where, env={"TMPDIR": long})
    assert result.verdicts == {"broken": "ok"}
