"""One process of a script's run, watched by a tool.

A tool is a module with `watch(job: Job) -> Tool`. It is called after torch is imported and before
the script starts. However the process ends, `Tool.reports` is called at most once.

What the script writes is thrown away: see `gradmatrix.runner.isolation`. A tool's own files
belong in `job.folder`, or elsewhere in the guard's shared folder.
"""

from __future__ import annotations

import importlib
import json
import os
import platform
import sys
import threading
import time
import traceback
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any, Callable, Iterator, NoReturn

import torch

from gradmatrix.worker.observe import steps
from gradmatrix.worker.script import failure, libraries, renames, roster
from gradmatrix.worker.script.job import FIRST, RESULT, ROOT, SO_FAR, Job
from gradmatrix.worker.script.unchecked import Part

_GRACE = 20.0
"""Seconds past the time limit for which a report that is under way is waited for."""
PATCHES = ExitStack()
"""Holds what is changed in torch. It is never closed: the process ends with the script."""


class Tool(steps.Listener):
    """The base class of what watches a script: it hears of each step, and makes a report."""

    count: steps.Count
    stop: Callable[[], object]
    """It ends the run at once. Both are set before the script starts."""
    shows_traceback = True

    def resume(self, job: Job) -> None:
        """Go on in a forked child, which has its own folder."""

    def is_stuck(self) -> bool:
        """Whether the script will never go on. It is asked on another thread."""
        return False

    def report(self, error: BaseException | None) -> dict[str, Any]:
        """What the controller gets, as JSON. `error` is what the script raised, if it did.

        At a timeout it is called on another thread, while the script is still running.
        """
        raise NotImplementedError

    def reports(self, error: BaseException | None) -> Iterator[dict[str, Any]]:
        """Each is saved before the next is asked for, and the last one that was saved stands."""
        yield self.report(error)


def leave(status: int) -> NoReturn:
    """No `finally`, `except` or `atexit` of the script's runs after a stop."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status)


class Run:
    """Sets a tool to watch this process, and writes the process's result when it ends."""

    def __init__(self, job: Job, stop: Callable[[Run], object]) -> None:
        """`stop` is called when the script has taken its steps."""
        self._begin(job, stop)
        self.tool: Tool = importlib.import_module(job.tool).watch(job)
        self.tool.stop = lambda: self._stop(self)
        watching = steps.intercept(self.tool, job.steps, self.tool.stop, self._trains)
        self.tool.count = PATCHES.enter_context(watching)
        # Held only by its module, it would be collected halfway through Python's shutdown.
        self._patches = PATCHES
        renames.install()

    def _begin(self, job: Job, stop: Callable[[Run], object]) -> None:
        self.job, self._stop, self.pid = job, stop, os.getpid()
        self._lock, self._written = threading.Lock(), False
        self._rank: int | None = None
        self._ranks, self._marked = 1, 0
        self._deadline = time.monotonic() + job.timeout + _GRACE

    def _trains(self) -> None:
        """Enter this process in the roster as training, even a fork that is not followed."""
        if self._marked != os.getpid() and ROOT in os.environ:
            self._marked = os.getpid()
            self.rank()
            name = self.job.process or FIRST
            if os.getpid() != self.pid:
                name += f"-fork{os.getpid()}"
            roster.write(Path(os.environ[ROOT]), roster.TRAINING, name, roster.Entry(Part.here("")))

    def resume(self, job: Job, stop: Callable[[Run], object]) -> None:
        self._begin(job, stop)
        steps.resume()
        self.tool.resume(job)

    def rank(self) -> int | None:
        """Remembered, since a script destroys its process group before it ends."""
        with suppress(AttributeError, RuntimeError, ValueError):
            if torch.distributed.is_initialized():
                self._rank = torch.distributed.get_rank()
                self._ranks = torch.distributed.get_world_size()
            elif self._rank is None:
                self._rank = int(os.environ.get("RANK", ""))
        return self._rank

    def write(self, ending: str, error: BaseException | None = None) -> None:
        """Save this process's result. Only the first call counts."""
        if os.getpid() != self.pid:
            return
        if not self._lock.acquire(timeout=max(self._deadline - time.monotonic(), _GRACE)):
            return
        try:
            if not self._written:
                self._written = True
                self._save(self._result(ending, error), error)
        except BaseException:
            traceback.print_exc()
            leave(1)
        finally:
            self._lock.release()

    def _save(self, result: dict[str, Any], error: BaseException | None) -> None:
        draft = Path(self.job.folder, "draft")
        for report in self.tool.reports(error):
            draft.write_text(json.dumps({**result, "report": report}, allow_nan=False), "utf-8")
            draft.replace(draft.with_name(SO_FAR))
        draft.with_name(SO_FAR).replace(draft.with_name(RESULT))

    def _result(self, ending: str, error: BaseException | None) -> dict[str, Any]:
        return {
            "ending": ending,
            "time": time.time(),
            "steps": self.tool.count.steps,
            "backwards": self.tool.count.backwards,
            "torch": str(torch.__version__),
            "python": platform.python_version(),
            "error": None if error is None else failure.describe(error),
            "process": self.job.process,
            "rank": self.rank(),
            "ranks": self._ranks,
            "files": libraries.users_files(),
            "libraries": libraries.versions(),
            "imported": libraries.imported(),
            "sites": libraries.sites(),
        }
