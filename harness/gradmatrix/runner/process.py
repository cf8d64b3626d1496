"""The one way to start a process, to limit its time and memory, and to end all that it started."""

from __future__ import annotations

import math
import os
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

import psutil

from gradmatrix.locations import LONGEST_TMPDIR
from gradmatrix.worker.processes import kill_group

APART: dict[str, Any] = (
    {"creationflags": 0x200} if sys.platform == "win32" else {"start_new_session": True}
)
"""Out of reach of the signals that a terminal sends to the controller."""

_GRACE = 0.5
"""Seconds in which a process whose input was closed can tidy up by itself."""

Stream = IO[bytes] | int


@dataclass(frozen=True)
class Ceiling:
    """A cap on the resident memory of each descendant, which no system limit can bound."""

    size: int
    passed: Callable[[psutil.Process], None]
    """Called just before such a descendant is killed."""


@dataclass
class Process:
    """A running child process, with its deadline and the processes that it has started."""

    popen: subprocess.Popen[bytes]
    deadline: float = math.inf
    timed_out: bool = False
    descendants: set[psutil.Process] = field(default_factory=set)
    """Remembered, since one that loses its parent can no longer be found."""

    def allow(self, seconds: float) -> None:
        """It is killed unless it ends, or is allowed more, within this time from now."""
        self.deadline = time.monotonic() + seconds

    def wait(self) -> int | None:
        """Its status, or None if time ran out."""
        status = self.popen.wait()
        return None if self.timed_out else status


def is_too_long(temporary: Path | str) -> bool:
    """Whether a process with this TMPDIR has no room for the sockets of a DataLoader's workers."""
    return sys.platform != "win32" and len(os.fsencode(temporary)) > LONGEST_TMPDIR


def _look(process: Process) -> None:
    with suppress(psutil.Error):
        if process.popen.returncode is None:
            found = psutil.Process(process.popen.pid).children(recursive=True)
            process.descendants = {*found, *(p for p in process.descendants if p.is_running())}


def _kill(process: Process) -> None:
    _look(process)
    kill_group(process.popen.pid)
    process.popen.kill()
    for member in process.descendants:
        with suppress(psutil.Error):
            member.kill()


def _supervise(process: Process, ceiling: Ceiling | None, over: threading.Event) -> None:
    while not over.wait(0.25):
        _look(process)
        for member in process.descendants:
            with suppress(psutil.Error, OSError):
                if ceiling and member.memory_info().rss > ceiling.size:
                    ceiling.passed(member)
                    member.kill()
        if time.monotonic() > process.deadline and process.popen.poll() is None:
            process.timed_out = True
            _kill(process)


@contextmanager
def started(
    command: Sequence[str | Path],
    variables: Mapping[str, str],
    cwd: str | Path | None,
    seconds: float,
    *,
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = subprocess.PIPE,
    stderr: Stream | None = None,
    ceiling: Ceiling | None = None,
) -> Iterator[Process]:
    """However the block ends, the process and its descendants are then dead."""
    streams: dict[str, Any] = {"stdin": stdin, "stdout": stdout, "stderr": stderr}
    popen = subprocess.Popen(command, env=variables, cwd=cwd, **streams, **APART)
    process, over = Process(popen), threading.Event()
    try:
        process.allow(seconds)
        threading.Thread(target=_supervise, args=(process, ceiling, over), daemon=True).start()
        yield process
    finally:
        over.set()
        try:
            if popen.stdin:
                _look(process)
                with suppress(OSError, subprocess.TimeoutExpired):
                    popen.stdin.close()
                    popen.wait(_GRACE)
        finally:
            _kill(process)
            popen.wait()
            if popen.stdout:
                popen.stdout.close()


def last_words(log: IO[bytes]) -> str:
    """The last line in a file that a process had as its output."""
    log.seek(0)
    return log.read().decode("utf-8", "replace").strip().rpartition("\n")[2]


def run(
    command: Sequence[str | Path], variables: Mapping[str, str], cwd: Path | None, seconds: float
) -> tuple[bool, str]:
    """Whether it succeeded, and then its last line of output. Otherwise, why it failed."""
    with tempfile.TemporaryFile() as out, tempfile.TemporaryFile() as err:
        with started(command, variables, cwd, seconds, stdout=out, stderr=err) as process:
            status = process.wait()
        if status is None:
            return False, f"it was still running after {seconds:g} s"
        if status:
            return False, last_words(err) or f"it ended with status {status}"
        return True, last_words(out)
