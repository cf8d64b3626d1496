"""What a script raised, for the controller and for the terminal."""

from __future__ import annotations

import sys
import traceback
from contextlib import suppress
from typing import Any

from gradmatrix.worker.observe import places

_LONGEST_MESSAGE = 4000


def behind(error: BaseException) -> BaseException | None:
    """None for a clean exit. Launchers catch the real error, print it and call `sys.exit`."""
    if not isinstance(error, SystemExit):
        return error
    if error.code in (None, 0):
        return None
    return error.__context__ if isinstance(error.__context__, Exception) else error


def _missing(error: BaseException | None, depth: int = 8) -> str | None:
    """The package that is not installed. Libraries often raise another error in its place."""
    if error is None or not depth:
        return None
    if isinstance(error, ModuleNotFoundError) and error.name:
        # A module that torch itself no longer has is a change in torch.
        return None if error.name.partition(".")[0] in ("torch", "torchvision") else error.name
    if type(error).__name__ == "PackageNotFoundError" and error.args:
        return str(error.args[0])
    chained = error.__cause__ or (error.__context__ if isinstance(error, ImportError) else None)
    if chained is None and isinstance(error, ImportError) and not error.name:
        # A library's own words, such as "This requires accelerate".
        said = str(error).strip().partition("\n")[0].replace("No module named ", "")
        return said[:200] or None
    return _missing(chained, depth - 1)


def describe(error: BaseException) -> dict[str, Any]:
    """The error's type and message, and the user's line that it came from."""
    frames = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(error.__traceback__)]
    if isinstance(error, SyntaxError) and error.filename:
        frames.append((error.filename, error.lineno or 0))
    users = [frame for frame in frames if places.is_users(frame[0])]
    message, missing = "(no readable message)", None
    with suppress(Exception):
        message = str(error).encode("utf-8", "backslashreplace").decode()
        missing = _missing(error)
    if len(message) > _LONGEST_MESSAGE:
        message = message[:_LONGEST_MESSAGE] + " [cut]"
    where = vars(places.line_at(*users[-1])) if users else None
    return {"type": type(error).__name__, "message": message, "place": where, "missing": missing}


def show(error: BaseException, copy: str) -> None:
    """The traceback that Python would have printed, without gradmatrix's frames."""
    if isinstance(error, SystemExit):
        if not isinstance(error.code, int):
            print(error.code, file=sys.stderr)
        return
    told = traceback.TracebackException.from_exception(error)
    told.stack[:] = [frame for frame in told.stack if not places.is_ours(frame.filename)]
    print("".join(told.format()).replace(copy, ""), end="", file=sys.stderr)
