"""Starting, watching and ending the children, by fork or by spawn."""

from __future__ import annotations

import ctypes
import json
import os
import select
import shutil
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Callable, NoReturn

from gradmatrix.worker import job, noise
from gradmatrix.worker.job import CONTROL, Record, Settings, Task

LINUX = sys.platform == "linux"
STARTUP_LIMIT = 300.0
"""Seconds allowed for importing torch or waking a GPU, which the time limit does not count."""

_STDERR_LIMIT = 1 << 20
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_prctl = ctypes.CDLL(None).prctl if LINUX else lambda *_: 0
_parent_only: list[int] = []


@dataclass(frozen=True)
class Child:
    task: Task
    folder: Path
    pid: int
    launched: float
    process: subprocess.Popen[bytes] | None


def prepare_parent(events: int) -> Callable[[], bool]:
    """Adopt orphans. Returns a test for whether the controller is gone: it holds our stdin."""
    _parent_only.append(events)
    _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    if sys.platform == "win32":
        reader = threading.Thread(target=os.read, args=(0, 1), daemon=True)
        reader.start()
        return lambda: not reader.is_alive()
    return lambda: bool(select.select([0], [], [], 0)[0])


def listen() -> None:
    """From here on, `pause` wakes as soon as a child ends."""
    if sys.platform == "linux":
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])


def pause() -> None:
    if sys.platform == "linux":
        signal.sigtimedwait([signal.SIGCHLD], 0.02)
    else:
        time.sleep(0.02)


def _become(task: Task, settings: Settings, folder: Path) -> NoReturn:
    status = 1
    try:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        if sys.platform == "linux":
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGCHLD])
        _prctl(_PR_SET_PDEATHSIG, 9, 0, 0, 0)
        _prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
        from gradmatrix.worker import child

        child.run(task, settings, folder)
        status = 0
    except BaseException:
        os.write(2, traceback.format_exc().encode("utf-8", "replace"))
    finally:
        # Not `sys.exit`: unloading torch takes up to 1.5 s.
        os._exit(status)


def spawned(folder: Path) -> NoReturn:
    settings, (task,) = job.load(folder / "task.json")
    if task.layer:
        sys.path.insert(0, task.layer)
    _become(task, settings, folder)


def start(task: Task, settings: Settings, job_folder: Path) -> Child:
    folder = job_folder / str(task.number)
    (folder / "work").mkdir(parents=True)
    with (folder / "stderr").open("ab") as stderr:
        # A layer may replace a package that this process has imported, so it needs a fresh one.
        if task.layer or not settings.fork:
            job.save(folder / "task.json", settings, [task])
            process = subprocess.Popen(
                [sys.executable, str(Path(__file__).with_name("boot.py")), "task", str(folder)],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=stderr,
                start_new_session=True,
            )
            return Child(task, folder, process.pid, time.time(), process)
        pid = os.fork()
        if pid == 0:
            os.setsid()
            nothing = os.open(os.devnull, os.O_RDWR)
            for target, source in enumerate((nothing, nothing, stderr.fileno())):
                os.dup2(source, target)
            for descriptor in _parent_only:
                os.close(descriptor)
            _become(task, settings, folder)
    return Child(task, folder, pid, time.time(), None)


def _status(child: Child) -> int | None:
    """None while it runs; negative for a signal."""
    if child.process:
        return child.process.poll()
    pid, status = os.waitpid(child.pid, os.WNOHANG)
    if not pid:
        return None
    return -os.WTERMSIG(status) if os.WIFSIGNALED(status) else os.WEXITSTATUS(status)


def kill_group(pid: int) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def kill(child: Child) -> None:
    kill_group(child.pid)
    if child.process:
        child.process.kill()
        child.process.wait()
    else:
        with suppress(OSError):
            os.kill(child.pid, signal.SIGKILL)
            os.waitpid(child.pid, 0)


def _children() -> set[int]:
    me = os.getpid()
    with suppress(OSError):
        return set(map(int, Path(f"/proc/{me}/task/{me}/children").read_text().split()))
    found = set()
    for path in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError, IndexError):
            if int(path.read_bytes().rpartition(b")")[2].split()[1]) == me:
                found.add(int(path.parent.name))
    return found


def kill_orphans(spare: list[Child]) -> None:
    """End what a finished child left behind, even in a session of its own: Linux hands it to us."""
    while LINUX and (orphans := _children() - {child.pid for child in spare}):
        for pid in orphans:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, 0)


def _cause(child: Child, status: int) -> str:
    if (child.folder.parent / f"memory-{child.pid}").exists():
        return "passed the memory cap"
    if status < 0:
        with suppress(ValueError):
            return f"killed by {signal.Signals(-status).name}"
        return f"killed by signal {-status}"
    return f"left with status {status} and no result"


def _elapsed(child: Child, settings: Settings) -> tuple[float, bool]:
    """Seconds that its function has run, and whether that is too long."""
    try:
        seconds = time.time() - (child.folder / "started").stat().st_mtime
    except OSError:
        return 0.0, time.time() - child.launched > STARTUP_LIMIT + settings.timeout
    return seconds, seconds > (
        STARTUP_LIMIT if child.task.function == CONTROL else settings.timeout
    )


def collect(child: Child, settings: Settings) -> Record | None:
    """What became of a child, once it has ended or had to be ended."""
    status = _status(child)
    seconds, overdue = _elapsed(child, settings)
    if status is None and not overdue:
        with suppress(OSError):
            if (child.folder / "stderr").stat().st_size > _STDERR_LIMIT:
                os.truncate(child.folder / "stderr", _STDERR_LIMIT // 4)
        return None
    record: Record
    if status is None:
        kill(child)
        record = {"outcome": "timed-out", "detail": f"still running after {settings.timeout:g} s"}
    else:
        kill_group(child.pid)
        try:
            record = json.loads((child.folder / "result").read_text(encoding="utf-8"))
        except (OSError, ValueError):
            record = {"outcome": "died", "detail": _cause(child, status)}
    record.update(noise.gather(child.folder, child.task, died=record["outcome"] == "died"))
    shutil.rmtree(child.folder, ignore_errors=True)
    return {**record, "seconds": seconds}
