"""Wrapping torch's built-in functions and methods, for releases that have no function modes."""

from __future__ import annotations

import functools
import inspect
import re
import sys
from typing import Any, Callable, Iterable

import torch

from gradmatrix.worker.observe.patches import Patches, script_as

Tap = Callable[[str, Any, Any, Any], Any]
"""Takes a function's dotted name, the function and its arguments, and makes the call."""

HAS_MODES = tuple(map(int, re.findall(r"\d+", torch.__version__)[:2])) >= (1, 13)
_INQUIRIES = (
    "__get__ __len__ __hash__ __bool__ __int__ __float__ __index__ __format__ __repr__ size dim "
    "ndimension numel nelement stride item tolist is_contiguous is_floating_point is_complex "
    "element_size data_ptr storage untyped_storage storage_offset get_device has_names "
    "register_hook retain_grad backward grad"
)
INQUIRIES = frozenset(_INQUIRIES.split())
"""The names that are not wrapped. Backward calls are seen elsewhere, and the rest make no graph."""

_OPERATORS = re.compile(r"__([ir]?(add|sub|mul|div|truediv|pow|matmul|mod|and|or)|neg|setitem)__")
_NAMESPACES = ("torch.linalg", "torch.special", "torch.fft", "torch.nn.functional")
_VF = ("torch._VF", "torch.nn._VF")


class _Function:
    """Like a built-in, and unlike a Python function, it does not bind as a class attribute."""

    def __init__(self, tap: Tap, module: str, name: str, original: Any) -> None:
        self.tap, self.original = tap, original
        self.__module__, self.__name__, self.__qualname__ = module, original.__name__, name
        self.__doc__ = original.__doc__

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.tap(f"{self.__module__}.{self.__qualname__}", self.original, args, kwargs)

    def __reduce__(self) -> str:
        return self.__qualname__

    # `__torch_function__` is given the original, and looks it up in a table made from wrappers.
    def __eq__(self, other: object) -> bool:
        return other is self or other is self.original

    def __hash__(self) -> int:
        return hash(self.original)


def of_functions(tap: Tap, owner: Any, names: Iterable[str]) -> Patches:
    found = []
    for name in names:
        original = getattr(owner, name, None)
        if inspect.isbuiltin(original) and name not in INQUIRIES:
            wrapper = _Function(tap, owner.__name__, name, original)
            script_as(wrapper, original)
            found.append((owner, name, wrapper))
    return found


def _wrapper(tap: Tap, dotted: str, original: Any) -> Any:
    @functools.wraps(original)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        return tap(dotted, original, args, kwargs)

    return wrapper


def of_methods(tap: Tap, names: Iterable[str]) -> Patches:
    originals = ((name, getattr(torch.Tensor, name)) for name in names)
    return [
        (torch.Tensor, name, _wrapper(tap, f"torch.Tensor.{name}", original))
        for name, original in originals
        if callable(original)
    ]


def of_python_functions(tap: Tap) -> Patches:
    """Wrappers of the functions that torch writes in Python, on top of its built-in ones."""
    functional = torch.nn.functional
    homes = (functional.__name__, "torch._jit_internal")
    candidates = [
        (functional, name)
        for name, each in vars(functional).items()
        if getattr(each, "__module__", "") in homes and name[0] != "_" and "dispatch" not in name
    ]
    candidates += [(torch, name) for name in torch.functional.__all__]
    return [
        (owner, name, _wrapper(tap, f"{owner.__name__}.{name}", original))
        for owner, name in candidates
        if inspect.isfunction(original := getattr(owner, name, None))
    ]


def _public(owner: Any) -> list[str]:
    return [name for name in dir(owner) if not name.startswith("_") or name.startswith("_foreach")]


def of_everything(tap: Tap) -> Patches:
    built_in = _public(torch._C._VariableFunctions)
    found = of_functions(tap, torch, built_in)
    found += of_functions(tap, torch._C._nn, _public(torch._C._nn))
    for name in (*_NAMESPACES, *_VF):
        if name in sys.modules:
            owner = sys.modules[name]
            found += of_functions(tap, owner, built_in if name in _VF else _public(owner))
    methods = set(_public(torch._C._TensorBase)) - INQUIRIES
    return found + of_methods(tap, (*methods, *filter(_OPERATORS.fullmatch, dir(torch.Tensor))))
