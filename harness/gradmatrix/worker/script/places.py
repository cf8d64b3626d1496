"""Telling the user's lines from those of torch, other libraries and gradmatrix."""

from __future__ import annotations

import functools
import linecache
import os
import sys
import sysconfig
from pathlib import Path
from types import FrameType
from typing import Any, Iterator

from gradmatrix.worker import PACKAGE

_OURS = f"{PACKAGE}{os.sep}"
_STANDARD = sysconfig.get_paths()["stdlib"] + os.sep


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


@functools.lru_cache(maxsize=None)
def is_users(file: str) -> bool:
    if file.startswith((_OURS, _STANDARD, "<frozen", "<string", "<eval_with_key")):
        return False
    torch = getattr(sys.modules.get("torch"), "__path__", ())
    if any(file.startswith(folder + os.sep) for folder in torch):
        return False
    layers = filter(None, os.environ.get("GRADMATRIX_LAYERS", "").split(os.pathsep))
    if any(file.startswith(layer + os.sep) for layer in layers):
        return False
    return not {"site-packages", "dist-packages"} & set(Path(file).parts)


def user_frames(start: FrameType | None = None) -> Iterator[FrameType]:
    """The user's frames on this thread's stack, innermost first."""
    frame: FrameType | None = start or sys._getframe(1)
    while frame is not None:
        if is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def place(file: str, line: int) -> dict[str, Any]:
    return {"file": file, "line": line, "source": linecache.getline(file, line).strip()[:300]}


def here() -> dict[str, Any] | None:
    """The user's line that is running."""
    frame = next(user_frames(), None)
    return place(frame.f_code.co_filename, frame.f_lineno) if frame else None
