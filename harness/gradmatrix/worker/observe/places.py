"""Telling the user's lines from those of torch, other libraries and gradmatrix."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
from pathlib import Path
from types import FrameType
from typing import Any, Iterator

from gradmatrix import worker

# A frame spells its file as the import did, so these come from loaded modules. `sysconfig` gives
# another path under Homebrew, which links to it, and another case on Windows up to Python 3.10.
_OURS = tuple(f"{folder}{os.sep}" for folder in (worker.PACKAGE, Path(worker.__file__).parents[1]))
_STANDARD = f"{Path(contextlib.__file__).parent}{os.sep}"


def is_ours(file: str) -> bool:
    return file.startswith(_OURS)


def _is_in_torch(file: str) -> bool:
    folders = getattr(sys.modules.get("torch"), "__path__", ())
    return any(file.startswith(folder + os.sep) for folder in folders)


def is_in_library(file: str) -> bool:
    """Whether the file belongs to an installed package other than torch and gradmatrix."""
    if file.startswith("<") or is_ours(file) or _is_in_torch(file):
        return False
    layers = filter(None, os.environ.get("GRADMATRIX_LAYERS", "").split(os.pathsep))
    if any(file.startswith(layer + os.sep) for layer in layers):
        return True
    return bool({"site-packages", "dist-packages"} & set(Path(file).parts))


@functools.lru_cache(maxsize=None)
def is_users(file: str) -> bool:
    if file.startswith((*_OURS, _STANDARD, "<frozen", "<string", "<eval_with_key")):
        return False
    return not _is_in_torch(file) and not is_in_library(file)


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
