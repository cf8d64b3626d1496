"""A variant that misbehaves gets its verdict and harms nothing."""

import os
import signal

import psutil
import pytest

from gradmatrix import results
from support import alive, call, finish, slow, start, wait_for, write_case

UNRULY = """
import ctypes, mmap, os, subprocess, sys, tempfile, time
from pathlib import Path

def leave(**how):
    child = subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"], **how)
    with open(Path(__file__).with_name("pids"), "a") as file:
        print(child.pid, file=file)

def broken_segfaults(): ctypes.string_at(0)
def broken_exits(): sys.exit(0)
def broken_exits_at_once(): os._exit(0)
def broken_reads(): input()
def broken_hangs(): leave(); time.sleep(600)
def broken_leaves_a_child(): leave(); return gradient()
def broken_leaves_a_daemon(): leave(start_new_session=True); return gradient()
def broken_eats_memory(): return [torch.ones(2**25) for _ in range(64)]

def broken_eats_shared_memory():
    block = mmap.mmap(-1, 2**31)
    block[:: 4096] = b"x" * 2**19
    time.sleep(600)

def broken_floods():
    for _ in range(3000):
        for descriptor in (1, 2):
            os.write(descriptor, b'{"task": 0}' * 1000 + b"\\n")
    return gradient()

def broken_changes_everything():
    torch.set_grad_enabled(False)
    torch.set_default_dtype(torch.float64)
    os.environ["LEFT"] = "behind"
    for folder in (".", tempfile.gettempdir()):
        Path(folder, "left").touch()
    return gradient()

def fixed():
    assert torch.get_default_dtype() == torch.float32 and "LEFT" not in os.environ
    assert not os.listdir(".") and not os.listdir(tempfile.gettempdir())
    return gradient()
"""


@pytest.mark.parametrize("mode", [(), *slow(("--spawn",))], ids=["fork", "spawn"])
def test_unruly_variants(run, tmp_path, mode):
    result = run(write_case(tmp_path, UNRULY), "--timeout", 8, "--memory", "300MB", *mode)
    assert result.verdicts == {
        "broken_segfaults": "crashes",
        "broken_exits": "crashes",
        "broken_exits_at_once": "crashes",
        "broken_reads": "raises",
        "broken_hangs": "timeout",
        "broken_leaves_a_child": "ok",
        "broken_leaves_a_daemon": "ok",
        "broken_eats_memory": "crashes",
        "broken_eats_shared_memory": "crashes",
        "broken_floods": "ok",
        "broken_changes_everything": "raises",
        "fixed": "ok",
    }
    for variant in ("broken_eats_memory", "broken_eats_shared_memory"):
        assert "memory cap" in result.cells[variant]["reason"]
    pids = list(map(int, (tmp_path / "pids").read_text().split()))
    assert len(pids) == 3
    assert not any(map(alive, pids))
    assert len(result.out + result.err) < 20_000


def test_the_worker_sees_the_releases_packages_and_not_the_controllers(tmp_path):
    body = """
    def broken():
        import click
    def fixed():
        import numpy, sys
        assert numpy.__file__.startswith(sys.prefix)
        return gradient()
    """
    controller = os.path.dirname(os.path.dirname(psutil.__file__))  # noqa: PTH120
    arguments = ("run", write_case(tmp_path, body), "--torch", "1.4", "--json", "--device", "cpu")
    result = call(*arguments, cwd=tmp_path, env={"PYTHONPATH": controller})
    assert result.verdicts == {"broken": "error", "fixed": "ok"}


STALLS = """
import time
from pathlib import Path
HERE = Path(__file__).parent

def broken():
    return gradient()

def fixed():
    (HERE / "stalled").touch()
    time.sleep(600)
"""


@pytest.mark.slow
@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_only_its_finished_cells(python_of, home, tmp_path, stop):
    path = write_case(tmp_path, STALLS)
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    arguments = ("run", path, "--python", python_of("1.4"), "--device", "cpu", "-j", 1)
    process = start(*arguments, cwd=tmp_path, env={"GRADMATRIX_HOME": home, "TMPDIR": scratch})
    wait_for((tmp_path / "stalled").exists)
    sheet = tmp_path / "gradmatrix-results/results/torch-1.4.0-cpu.json"
    wait_for(sheet.exists)
    family = psutil.Process(process.pid).children(recursive=True)
    assert len(family) == 2
    os.killpg(process.pid, stop)
    stopped = finish(process)
    assert stopped.status == (-9 if stop == signal.SIGKILL else 130)
    assert stop == signal.SIGKILL or "to resume" in stopped.text
    wait_for(lambda: not any(alive(member.pid) for member in family), seconds=10)
    assert not list(scratch.iterdir())
    assert [cell.verdict for cell in results.read(sheet).cells] == ["ok", "not-run"]
