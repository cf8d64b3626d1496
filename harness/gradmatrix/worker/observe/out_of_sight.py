"""Noticing work that cannot be watched: the inside of TorchScript, and a thread that failed."""

from __future__ import annotations

import threading
from contextlib import ExitStack
from typing import Any, Callable

import torch

from gradmatrix.worker.observe import places
from gradmatrix.worker.observe.patches import replace
from gradmatrix.worker.observe.regions import is_compiling
from gradmatrix.worker.observe.tensors import tensors_in
from gradmatrix.worker.script.unchecked import Part

SCRIPTED = "The inside of TorchScript, which is called here."


def _scripted(note: Callable[[Part], object], original: Any) -> Any:
    def __call__(*args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        given = tensors_in((args, kwargs, result), 3) if not is_compiling() else []
        if torch.is_grad_enabled() and any(t.requires_grad for t in given):
            note(Part.here(SCRIPTED))
        return result

    return __call__


def _failing(note: Callable[[Part], object], original: Any) -> Any:
    """Python prints a thread's error and goes on, so the script may still end normally."""

    def excepthook(failure: Any) -> None:
        own = places.raised_at(failure.exc_traceback)
        if own and failure.exc_type is not SystemExit:
            what = f"The rest of a thread's work, which ended here in {failure.exc_type.__name__}."
            note(Part(what, *own[0]))
        original(failure)

    return excepthook


def install(undo: ExitStack, note: Callable[[Part], object]) -> None:
    for name in ("ScriptFunction", "ScriptMethod"):
        if cls := getattr(torch._C, name, None):
            replace(undo, cls, "__call__", _scripted(note, cls.__call__))
    replace(undo, threading, "excepthook", _failing(note, threading.excepthook))
