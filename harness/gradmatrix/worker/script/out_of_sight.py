"""Noticing gradients that pass where calls cannot be watched: in TorchScript, or on a thread."""

from __future__ import annotations

import functools
import os
import sys
import threading
from contextlib import ExitStack
from typing import Any, Callable

import torch

from gradmatrix.worker.script import steps, wrappers
from gradmatrix.worker.script.unchecked import Part

SCRIPTED = "The inside of TorchScript, which is called here."
THREAD = "The operations that another thread makes, at or for this line."

is_compiling = getattr(getattr(torch, "compiler", None), "is_compiling", lambda: False)


def _has_graph(value: Any, depth: int = 4) -> bool:
    if isinstance(value, torch.Tensor):
        return value.requires_grad
    members = value.values() if isinstance(value, dict) else value
    return (
        bool(depth)
        and isinstance(value, (list, tuple, dict))
        and any(_has_graph(each, depth - 1) for each in members)
    )


class Lookout:
    def __init__(self, note: Callable[[Part], object]) -> None:
        self.note = note
        self.resume()

    def resume(self) -> None:
        """This thread of this process is the one that is watched."""
        self.thread, self.pid = threading.get_ident(), os.getpid()

    def saw(self, name: str, args: Any, kwargs: Any) -> None:
        """Before 1.13, the wrappers tell it of every call. Later it has a mode of its own."""
        if (
            threading.get_ident() != self.thread
            and os.getpid() == self.pid
            # Python did not start autograd's threads, and their work belongs to a backward call.
            and type(threading.current_thread()).__name__ != "_DummyThread"
            and name.rpartition(".")[2] not in (*wrappers.INQUIRIES, "detach")
            and torch.is_grad_enabled()
            and _has_graph((args, kwargs))
        ):
            # A pool may be handed a module, and then the user's only line is the one that waits.
            part = Part.here(THREAD)
            self.note(
                part if part.file else Part.here(THREAD, sys._current_frames().get(self.thread))
            )

    def _scripted(self, original: Any) -> Any:
        def __call__(*args: Any, **kwargs: Any) -> Any:
            result = original(*args, **kwargs)
            if (
                not is_compiling()
                and torch.is_grad_enabled()
                and _has_graph((args, kwargs, result))
            ):
                self.note(Part.here(SCRIPTED))
            return result

        return __call__

    def _in_each_thread(self, original: Any) -> Any:
        lookout = self

        class Noticing(torch.overrides.TorchFunctionMode):
            def __torch_function__(
                self, func: Any, types: Any, args: Any = (), kwargs: Any = None
            ) -> Any:
                if not is_compiling():
                    lookout.saw(getattr(func, "__name__", ""), args, kwargs)
                return func(*args, **(kwargs or {}))

        @functools.wraps(original)
        def start(thread: threading.Thread) -> None:
            with Noticing():
                original(thread)

        return start

    def install(self, undo: ExitStack) -> None:
        for name in ("ScriptFunction", "ScriptMethod"):
            if cls := getattr(torch._C, name, None):
                steps.replace(undo, cls, "__call__", self._scripted(cls.__call__))
        if wrappers.HAS_MODES:
            start = self._in_each_thread(vars(threading.Thread)["_bootstrap_inner"])
            steps.replace(undo, threading.Thread, "_bootstrap_inner", start)
