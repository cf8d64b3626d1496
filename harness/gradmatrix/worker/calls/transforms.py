"""Seeing through forward mode and `torch.func` to the plain tensors of a call."""

from __future__ import annotations

import sys
from contextlib import ExitStack, contextmanager
from typing import Any, Iterator

import torch

from gradmatrix.worker.calls.layout import DUAL, FUNC_GRAD, FUNC_JVP
from gradmatrix.worker.observe.tensors import is_wrapped

_FUNCTORCH: Any = getattr(torch._C, "_functorch", None)
_LETTERS = {"Grad": FUNC_GRAD, "Jvp": FUNC_JVP}


def under_way() -> str:
    """The differentiations that enclose this call, the outermost first."""
    stack = getattr(_FUNCTORCH, "get_interpreter_stack", lambda: None)() or []
    letters = "".join(_LETTERS.get(each.key().name, "") for each in stack)
    level = getattr(sys.modules.get("torch.autograd.forward_ad"), "_current_level", -1)
    return letters if FUNC_JVP in letters or level < 0 else DUAL + letters


@contextmanager
def aside() -> Iterator[None]:
    """Our own operations must reach no graph, transform or mode of the script's."""
    with ExitStack() as stack:
        stack.enter_context(torch.no_grad())
        for name in ("_DisableFuncTorch", "_DisableTorchDispatch", "DisableTorchFunction"):
            guard: Any = getattr(torch._C, name, lambda: None)()
            # Where one is no context manager, it holds for as long as it lives.
            if hasattr(guard, "__enter__"):
                stack.enter_context(guard)
            else:
                stack.callback([guard].clear)
            del guard
        yield


def layers(t: Any) -> Iterator[Any]:
    """The tensor, and each that `torch.func` has wrapped in it."""
    yield t
    while is_wrapped(t):
        t = _FUNCTORCH.get_unwrapped(t)
        yield t


def innermost(t: Any) -> Any:
    return list(layers(t))[-1]


def plain(t: Any) -> Any:
    """The tensor without its wrappers: under `vmap`, the first sample. Call it inside `aside`."""
    *wrappers, inner = layers(t)
    for wrapper in reversed(wrappers):
        if _FUNCTORCH.is_batchedtensor(wrapper):
            inner = inner.select(_FUNCTORCH.maybe_get_bdim(wrapper), 0)
    return inner


def is_moved(t: Any, letters: str) -> bool:
    """Whether one of these differentiations is with respect to it."""
    if FUNC_GRAD in letters and any(each.requires_grad for each in list(layers(t))[:-1]):
        return True
    if FUNC_JVP in letters:
        return any(_FUNCTORCH.is_gradtrackingtensor(each) for each in layers(t))
    return DUAL in letters and torch.autograd.forward_ad.unpack_dual(t).tangent is not None
