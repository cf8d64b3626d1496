"""Showing a watcher every operation: by a function mode from 1.13, by wrappers before that.

    interceptor = Interceptor(tap, is_idle, also=(".grad", "item"))
    interceptor.install(undo, note)

An operation is named without its module or overload, as `add_`. Reading an attribute is named
like `.grad`, and assigning to it like `.grad =`.
"""

from __future__ import annotations

import functools
import inspect
import os
import threading
from contextlib import ExitStack, contextmanager, nullcontext
from typing import Any, Callable, Collection, ContextManager, Iterator

import torch

from gradmatrix.worker.observe import modes, out_of_sight, wrappers
from gradmatrix.worker.observe.patches import Patches, replace, script_as
from gradmatrix.worker.script.unchecked import Part

Tap = Callable[[str, Any, Any, Any, str], Any]
"""Takes a name, the function, its arguments, its keywords and a dotted name, and makes the call.

The dotted name is the one by which a wrapper was called. It is empty under a function mode.
"""

_patching = threading.RLock()
if hasattr(os, "register_at_fork"):
    # A child must not inherit it from a thread that does not exist there.
    os.register_at_fork(
        before=_patching.acquire,
        after_in_parent=_patching.release,
        after_in_child=_patching.release,
    )


class Interceptor:
    """The function mode and the patches through which one watcher sees torch's operations."""

    def __init__(self, tap: Tap, is_idle: Callable[[], bool], also: Collection[str]) -> None:
        """While `is_idle`, calls go straight to torch.

        `also` names the attributes and the `wrappers.INQUIRIES` that the watcher wants to see.
        A function mode shows the assignments to all other attributes too.
        """
        self.tap, self.is_idle, self.also = tap, is_idle, frozenset(also)
        self.is_installed = False
        self._mode = modes.mode_of(self._from_mode) if wrappers.HAS_MODES else None
        self._patches = self._beside_mode() if wrappers.HAS_MODES else self._in_place_of_mode()
        self._patched = ExitStack()
        self._lifting: list[int] = []
        """The threads that are inside `lifted`."""

    def _from_mode(self, function: Any, args: Any, kwargs: Any) -> Any:
        if self.is_idle():
            return function(*args, **kwargs)
        name = getattr(function, "__name__", "")
        is_inquiry = name in wrappers.INQUIRIES
        if name in ("__get__", "__set__"):
            attribute = getattr(function.__self__, "__name__", "")
            name = f".{attribute}" if name == "__get__" else f".{attribute} ="
        elif "." in name:  # an overload, such as `add_.Tensor`
            name = name.partition(".")[0]
        if is_inquiry and name not in self.also:
            return function(*args, **kwargs)
        return self.tap(name, function, args, kwargs, "")

    def _from_wrapper(self, dotted: str, function: Any, args: Any, kwargs: Any) -> Any:
        if self.is_idle():
            return function(*args, **kwargs)
        home, _, last = dotted.rpartition(".")
        name = last if home == "torch.Tensor" else function.__name__
        return self.tap(name, function, args, kwargs, dotted)

    def _beside_mode(self) -> Patches:
        original = torch.overrides.has_torch_function

        def has_torch_function(values: Any) -> bool:
            """Attention layers leave their inference path, and round differently, under a mode."""
            with modes.lifted(self._mode):
                return original(values)

        script_as(has_torch_function, original)
        unseen_by_modes = wrappers.of_functions(self._from_wrapper, torch, ["from_numpy"])
        return [(torch.overrides, "has_torch_function", has_torch_function), *unseen_by_modes]

    def _in_place_of_mode(self) -> Patches:
        patches = wrappers.of_everything(self._from_wrapper)
        patches += wrappers.of_methods(self._from_wrapper, self.also & wrappers.INQUIRIES)
        for name in {each.strip(". =") for each in self.also - wrappers.INQUIRIES}:
            original = inspect.getattr_static(torch.Tensor, name, None)
            if inspect.isdatadescriptor(original):
                patches.append((torch.Tensor, name, self._attribute(name, original)))
        return patches

    def _attribute(self, attribute: str, original: Any) -> property:
        def shown(name: str, method: Any) -> Any:
            dotted = f"torch.Tensor.{attribute}.{method.__name__}"

            def access(*args: Any) -> Any:
                return method(*args) if self.is_idle() else self.tap(name, method, args, {}, dotted)

            return access if name in self.also else method

        read = shown(f".{attribute}", original.__get__)
        assign = shown(f".{attribute} =", original.__set__)
        return property(read, assign, original.__delete__)

    def show_python_functions(self) -> None:
        """Before 1.13 too, show a call such as `F.dropout` itself, as a function mode does."""
        if wrappers.HAS_MODES:
            return
        script = torch.jit.script

        @functools.wraps(script)
        def scripted(target: Any, optimize: Any = None, _frames_up: int = 0, **named: Any) -> Any:
            # TorchScript compiles the source of torch's Python functions.
            with self.lifted():
                return script(target, optimize, _frames_up + 1, **named)

        self._patches += wrappers.of_python_functions(self._from_wrapper)
        self._patches.append((torch.jit, "script", scripted))

    def show_custom_backwards(self) -> None:
        """Show the calls in each custom Function's backward, such as a reentrant checkpoint's."""

        def shown(original: Any) -> Any:
            @functools.wraps(original)
            def apply(*args: Any) -> Any:
                with self.in_backward():
                    return original(*args)

            return apply

        context = torch.autograd.function.BackwardCFunction
        for name in ("apply", "apply_boxed"):
            if wrappers.HAS_MODES and name in vars(context):
                self._patches.append((context, name, shown(getattr(context, name))))

    def in_backward(self) -> ContextManager[object]:
        """Show the calls inside this context, although backward runs with no function mode."""
        return self._mode or nullcontext()

    def install(self, undo: ExitStack, note: Callable[[Part], object], more: Patches) -> None:
        """Watch until `undo` closes. `note` hears of work that is out of sight.

        `more` are the watcher's own patches, which `lifted` takes away with the others.
        """
        self._patches = more + self._patches
        undo.callback(self._patched.close)
        self._patch()
        out_of_sight.install(undo, note)
        if self._mode is not None:
            modes.install(undo, self._mode)
        self.is_installed = True
        undo.callback(setattr, self, "is_installed", False)

    def _patch(self) -> None:
        for owner, name, value in self._patches:
            replace(self._patched, owner, name, value)

    def is_lifted(self) -> bool:
        return threading.get_ident() in self._lifting

    @contextmanager
    def lifted(self) -> Iterator[None]:
        """A compiler must see torch as it is, or it would compile another program."""
        with _patching:
            self._lifting.append(threading.get_ident())
            self._patched.close()
        try:
            with modes.lifted(self._mode) if self._mode else nullcontext():
                yield
        finally:
            with _patching:
                self._lifting.remove(threading.get_ident())
                if self.is_installed and not self._lifting:
                    self._patch()
