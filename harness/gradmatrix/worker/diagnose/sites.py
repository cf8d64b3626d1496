"""Where an operation was called from: cheap to take, and spelled out only for a finding."""

from __future__ import annotations

import functools
import sys
import weakref
from types import FrameType
from typing import Any, NamedTuple

import torch

from gradmatrix.worker.diagnose.findings import Place
from gradmatrix.worker.observe import places, threads

Lines = places.Lines

_MOST_CALLERS = 3
_MODULES = torch.nn.Module.__init__.__code__.co_filename
_USER, _LIBRARY, _MODULE, _OTHER = range(4)


class Site(NamedTuple):
    """Where an operation was called: the user's lines, and any library line and module."""

    lines: Lines
    """The user's lines on the stack, innermost first."""
    operation: str
    library: tuple[str, int] | None = None
    module: weakref.ref[Any] | None = None


@functools.lru_cache(maxsize=None)
def _owner(file: str) -> int:
    if file == _MODULES:
        return _MODULE
    if places.is_users(file):
        return _USER
    return _LIBRARY if places.is_in_library(file) else _OTHER


def capture(operation: str, start: FrameType | None = None) -> Site:
    lines: list[tuple[str, int]] = []
    library = module = None
    for frame in places.stack(start or sys._getframe(1)):
        code = frame.f_code
        owner = _owner(code.co_filename)
        if owner == _USER:
            lines.append((code.co_filename, frame.f_lineno))
        elif owner == _MODULE:
            if module is None and code.co_name in ("_call_impl", "__call__"):
                module = weakref.ref(frame.f_locals["self"])
        elif owner == _LIBRARY and library is None and not lines:
            library = (code.co_filename, frame.f_lineno)
    users = tuple(lines) or places.lines_of(threads.employers_frames())
    if library and not users:
        return Site((library,), operation, None, module)
    return Site(users, operation, library, module)


def running_line() -> Lines:
    """The first line of the site that `capture` would give, without walking the whole stack."""
    frame = next(places.user_frames(), None)
    return places.lines_of([frame]) if frame else capture("").lines[:1]


def parting(ones: Lines, others: Lines) -> int:
    """How many of their outermost lines two stacks share."""
    pairs = enumerate(zip(reversed(ones), reversed(others)))
    return next((n for n, (a, b) in pairs if a != b), min(len(ones), len(others)))


def parted(site: Site, other: Site) -> Site:
    """The line that led to this site, in the innermost function that also led to the other."""
    outer = len(site.lines) - 1 - parting(site.lines, other.lines)
    return site._replace(lines=site.lines[max(outer, 0) :])


def is_called_by_user() -> bool:
    """Whether the user's own code made the call that is being watched."""
    # torch 1.13 calls a function mode through a wrapper of its own.
    return places.is_users(places.caller("torch.overrides").f_code.co_filename)


def module_name(module: Any, names: dict[int, str]) -> str:
    kind = type(module).__name__
    name = names.get(id(module), kind)
    return kind if name == kind else f"{name} ({kind})"


def spell(site: Site | None, names: dict[int, str]) -> Place | None:
    if site is None or not site.lines:
        return None
    first, *callers = (places.line_at(*line) for line in site.lines[: 1 + _MOST_CALLERS])
    module = site.module and site.module()
    return Place(
        first.file,
        first.line,
        first.source,
        site.operation,
        None if module is None else module_name(module, names),
        places.line_at(*site.library) if site.library else None,
        tuple(callers),
    )
