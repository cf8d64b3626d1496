"""Telling the user's lines from those of torch, other libraries and gradmatrix."""

from __future__ import annotations

import contextlib
import functools
import linecache
import os
import sys
import traceback
from dataclasses import dataclass
from itertools import islice, takewhile
from pathlib import Path
from types import FrameType, TracebackType
from typing import Iterable, Iterator, Tuple

from gradmatrix import worker

Lines = Tuple[Tuple[str, int], ...]
"""The files and line numbers of a stack, innermost first."""

# A frame spells its file as the import did, so these come from loaded modules. `sysconfig` gives
# another path under Homebrew, which links to it, and another case on Windows up to Python 3.10.
_OURS = tuple(f"{folder}{os.sep}" for folder in (worker.PACKAGE, Path(worker.__file__).parents[1]))
_STANDARD = f"{Path(contextlib.__file__).parent}{os.sep}"
_NEAREST_FRAMES = 8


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


@dataclass(frozen=True)
class Line:
    """A line of source, with its text."""

    file: str
    line: int
    source: str

    def __str__(self) -> str:
        return f"{shortened(self.file)}:{self.line}"


def shortened(file: str) -> str:
    """The path from the current folder, if the file is inside that."""
    path = Path(file)
    return str(path.relative_to(Path.cwd())) if Path.cwd() in (path, *path.parents) else file


def line_at(file: str, number: int) -> Line:
    return Line(file, number, linecache.getline(file, number).strip()[:300])


def stack(frame: FrameType | None) -> Iterator[FrameType]:
    """This frame, and then those that led to it."""
    while frame is not None:
        yield frame
        frame = frame.f_back


def user_frames(start: FrameType | None = None) -> Iterator[FrameType]:
    """The user's frames on this thread's stack, innermost first."""
    return (f for f in stack(start or sys._getframe(1)) if is_users(f.f_code.co_filename))


def lines_of(frames: Iterable[FrameType]) -> Lines:
    return tuple((frame.f_code.co_filename, frame.f_lineno) for frame in frames)


def raised_at(trace: TracebackType | None) -> Lines:
    """The user's lines in an error's traceback."""
    lines = [(f.f_code.co_filename, line) for f, line in traceback.walk_tb(trace)]
    return tuple((file, line) for file, line in reversed(lines) if is_users(file))


def here() -> Line | None:
    """The user's line that is running."""
    frame = next(user_frames(), None)
    return line_at(frame.f_code.co_filename, frame.f_lineno) if frame else None


def module_of(frame: FrameType) -> str:
    return frame.f_globals.get("__name__", "")


def is_torchs(frame: FrameType) -> bool:
    return module_of(frame).partition(".")[0] == "torch"


def caller(*wrappers: str) -> FrameType:
    """The frame that made the call which is being watched, past these modules' frames."""
    for frame in stack(sys._getframe(1)):
        if not (is_ours(frame.f_code.co_filename) or module_of(frame) in wrappers):
            break
    return frame


def is_called_from(ending: str) -> bool:
    """Whether one of the nearest callers of the watched call is in a file with such a name."""
    files = (frame.f_code.co_filename for frame in stack(caller()))
    return any(file.endswith(ending) for file in islice(files, _NEAREST_FRAMES))


def is_called_through(*modules: str) -> bool:
    """Whether one of these modules or packages lies between the user's line and this call."""
    inside = takewhile(lambda f: not is_users(f.f_code.co_filename), stack(sys._getframe(1)))
    return any(module_of(frame).startswith(modules) for frame in inside)
