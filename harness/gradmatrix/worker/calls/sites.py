"""Where a call was made: the user's line, the module, and the library in between."""

from __future__ import annotations

import os
import threading
from types import CodeType
from typing import Any, NamedTuple

import torch

from gradmatrix.worker.calls.layout import Origin
from gradmatrix.worker.observe import names, places, steps, threads

_MOST_NAMINGS = 10
"""Each walks the heap, and some scripts make a module for every call."""
_MOST_CALLERS = 3
_DISPATCHING = (
    f"nn{os.sep}functional.py",
    f"torch{os.sep}functional.py",
    "_tensor.py",
    "_jit_internal.py",
    "_ops.py",
)


def _is_dispatching(code: CodeType) -> bool:
    return code.co_name == "handle_torch_function" or code.co_filename.endswith(_DISPATCHING)


class Site(NamedTuple):
    """An `Origin` without the text of its lines, which most calls never need."""

    callers: places.Lines
    library: tuple[str, int] | None
    internal: bool
    module: str | None
    kind: str | None

    def spelled(self) -> Origin:
        callers = [places.line_at(*each) for each in self.callers]
        library = places.line_at(*self.library) if self.library else None
        return Origin(callers, library, self.internal, self.module, self.kind)


class _OfThread(threading.local):
    def __init__(self) -> None:
        self.modules: list[Any] = []
        """The modules whose forward is running on this thread, the innermost last."""


class Sites:
    """Follows which modules are running, so as to give each call its `Site`."""

    def __init__(self) -> None:
        self.running = _OfThread()
        self._names: dict[int, str] = {}
        self._kept: list[Any] = []
        """The named modules, kept alive so that no other module comes to have one's id."""
        self._namings = 0
        self.traced = False
        """Whether a call came from code that `torch.fx` wrote."""

    def install(self) -> None:
        original = torch.nn.Module.__call__

        def __call__(module: Any, /, *args: Any, **named: Any) -> Any:
            self.running.modules.append(module)
            try:
                return original(module, *args, **named)
            finally:
                self.running.modules.pop()

        torch.nn.Module.__call__ = __call__

    def _module(self) -> tuple[str | None, str | None]:
        if not self.running.modules:
            return None, None
        module = self.running.modules[-1]
        if id(module) not in self._names and self._namings < _MOST_NAMINGS:
            self._namings += 1
            self._kept = steps.instances(torch.nn.Module)
            found = names.names()
            self._names = {id(m): found[id(m)] for m in self._kept if id(m) in found}
        return self._names.get(id(module), type(module).__name__), type(module).__name__

    def here(self) -> Site:
        users: list[tuple[str, int]] = []
        library, internal = None, None
        for frame in threads.frames():
            file, is_torchs = frame.f_code.co_filename, places.is_torchs(frame)
            self.traced |= file.startswith("<eval_with_key")
            if places.is_ours(file) or (is_torchs and _is_dispatching(frame.f_code)):
                continue
            if internal is None:
                internal = is_torchs
            if places.is_users(file):
                users.append((file, frame.f_lineno))
                if len(users) == _MOST_CALLERS:
                    break
            elif not (users or library or is_torchs):
                library = (file, frame.f_lineno)
        return Site(tuple(users), library, bool(internal), *self._module())
