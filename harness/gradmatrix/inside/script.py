"""Running an unmodified script as `__main__`, watched by a tool, and stopping it dead.

A tool is a module with `watch(job: Job) -> Tool`. It is called after torch is imported and before
the script starts. However the script ends, `Tool.report` is called once and the process leaves by
`os._exit`, so that no `finally`, `except` or `atexit` of the script's runs after a stop.

What the script writes is thrown away: see `gradmatrix.isolation`. A tool's own files belong in
`job.folder`, or elsewhere in the guard's shared folder.
"""

from __future__ import annotations

import ctypes
import importlib
import json
import os
import platform
import sys
import threading
import traceback
import types
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import torch

from gradmatrix.inside import job as jobs
from gradmatrix.inside import places, renames, steps

_LONGEST_MESSAGE = 4000
_PR_SET_PDEATHSIG = 1


class Tool(steps.Listener):
    count: steps.Count
    """Set before the script starts."""
    shows_traceback = True

    def report(self, error: BaseException | None) -> dict[str, Any]:
        """What the controller gets, as JSON. `error` is what the script raised, if it did.

        At a timeout it is called on another thread, while the script is still running.
        """
        raise NotImplementedError


def describe(error: BaseException) -> dict[str, Any]:
    """Its type and message, and the user's line that it came from."""
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    users = [frame for frame in frames if places.is_users(frame[0])]
    message = "(no readable message)"
    with suppress(Exception):
        message = str(error).encode("utf-8", "backslashreplace").decode()
    if len(message) > _LONGEST_MESSAGE:
        message = message[:_LONGEST_MESSAGE] + " [cut]"
    where = places.place(*users[-1]) if users else None
    return {"type": type(error).__name__, "message": message, "place": where}


def _show(error: BaseException, job: jobs.Job) -> None:
    """The traceback that Python would have printed, without gradmatrix's frames."""
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return
    told = traceback.TracebackException.from_exception(error)
    told.stack[:] = [frame for frame in told.stack if not places.is_ours(frame.filename)]
    print("".join(told.format()).replace(job.copy, ""), end="", file=sys.stderr)


def _execute(job: jobs.Job) -> None:
    module = types.ModuleType("__main__")
    module.__file__ = job.script
    # Kept, or the entry point's globals would be cleared under it.
    sys.modules["gradmatrix.inside.boot"] = sys.modules["__main__"]
    sys.modules["__main__"] = module
    sys.argv = list(job.argv)
    sys.path.insert(0, str(Path(job.script).resolve().parent))
    code = compile(Path(job.script).read_bytes(), job.script, "exec", dont_inherit=True)
    exec(code, vars(module))
    # As Python does before it exits: the training may be on a thread.
    for thread in threading.enumerate():
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(None if type(thread).__module__ in ("threading", "__main__") else 0)


def _leave(status: int) -> NoReturn:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    os._exit(status)


def main(folder: Path) -> NoReturn:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, 9, 0, 0, 0)
    job, pid, once = jobs.load(folder), os.getpid(), threading.Lock()
    tool: Tool = importlib.import_module(job.tool).watch(job)

    def finish(ending: str, error: BaseException | None) -> NoReturn:
        if os.getpid() != pid:
            _leave(error is not None)
        once.acquire()
        try:
            result = {
                "ending": ending,
                "steps": tool.count.steps,
                "backwards": tool.count.backwards,
                "torch": str(torch.__version__),
                "python": platform.python_version(),
                "error": None if error is None else describe(error),
                "report": tool.report(error),
            }
            text = json.dumps(result, allow_nan=False)
            (folder / jobs.RESULT).write_text(text, encoding="utf-8")
        except BaseException:
            traceback.print_exc()
            _leave(1)
        _leave(0)

    stop = partial(finish, "stopped", None)
    timer = threading.Timer(min(job.timeout, threading.TIMEOUT_MAX), finish, ("timeout", None))
    timer.daemon = True
    with ExitStack() as stack:
        tool.count = stack.enter_context(steps.intercept(tool, job.steps, stop))
        if not job.copy:
            renames.install()
        (folder / jobs.STARTED).touch()
        timer.start()
        try:
            _execute(job)
        except BaseException as error:
            if not isinstance(error, SystemExit) or error.code not in (None, 0):
                with suppress(Exception):
                    if tool.shows_traceback:
                        _show(error, job)
                finish("raised", error)
        finish("finished", None)
    raise AssertionError("unreachable")
