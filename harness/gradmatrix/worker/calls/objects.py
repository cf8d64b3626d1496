"""Copies of the objects that a custom Function takes beside its tensors, such as a module.

Each replay gets a copy of its own, so that a call which changes its arguments is repeatable, and
the script's objects stay as they are.
"""

from __future__ import annotations

import collections
import enum
import functools
from contextlib import contextmanager
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, Callable, Iterator, NamedTuple, Sequence

import numpy as np
import torch

from gradmatrix.worker.observe import steps

_MOST_COPIED, _DEEPEST = 20_000, 40
"""Beyond these, as in an object that leads to a whole data set, the copy shares the original."""
_PLAIN = (type(None), bool, int, float, str, enum.Enum, torch.dtype)
_DICTS = (dict, collections.OrderedDict, collections.defaultdict)


class Kept(NamedTuple):
    """Stands for a tensor inside an object, without keeping its graph alive."""

    identity: int
    values: torch.Tensor
    wanted: bool


def _blank(value: Any) -> Any:
    """An instance with no attributes, if those are all that it has. None of its code is run."""
    if isinstance(value, (type, ModuleType, FunctionType, enum.Enum)) or hasattr(
        type(value), "__del__"
    ):
        return None
    try:
        blank = SimpleNamespace() if type(value) is SimpleNamespace else object.__new__(type(value))
        vars(blank)
    except TypeError:
        return None
    return None if any(vars(cls).get("__slots__") for cls in type(value).__mro__) else blank


def _copy(value: Any, leaf: Callable[[Any], Any], done: dict[int, Any], depth: int = 0) -> Any:
    def inner(member: Any) -> Any:
        return _copy(member, leaf, done, depth + 1)

    kind = type(value)
    if id(value) in done:
        return done[id(value)]
    if issubclass(kind, (torch.Tensor, Kept)):
        return done.setdefault(id(value), leaf(value))
    if issubclass(kind, _PLAIN) or len(done) > _MOST_COPIED or depth > _DEEPEST:
        return value
    if kind in (list, set, collections.deque, *_DICTS) and len(value) < _MOST_COPIED:
        copy = done[id(value)] = value.copy()
        if kind is not set:
            for key in value if kind in _DICTS else range(len(value)):
                copy[key] = inner(value[key])
    elif kind is tuple or (issubclass(kind, tuple) and hasattr(kind, "_make")):
        copy = getattr(kind, "_make", tuple)(map(inner, value))
    elif kind is MethodType:
        copy = MethodType(value.__func__, inner(value.__self__))
    elif kind is functools.partial:
        copy = functools.partial(
            inner(value.func), *map(inner, value.args), **inner(value.keywords)
        )
    elif kind is torch.Generator:
        copy = torch.Generator(value.device)
        copy.set_state(value.get_state())
    elif kind is np.ndarray and value.size < _MOST_COPIED:
        copy = value.copy()
    elif (copy := _blank(value)) is not None:
        done[id(value)] = copy
        vars(copy).update({name: inner(member) for name, member in vars(value).items()})
    else:
        return value
    return done.setdefault(id(value), copy)


def snapshot(values: list[Any]) -> list[Any]:
    done: dict[int, Any] = {}
    return [
        _copy(each, lambda t: Kept(id(t), t.detach(), t.requires_grad), done) for each in values
    ]


def revived(
    values: Sequence[Any], given: dict[int, torch.Tensor], wide: bool, device: Callable[[str], str]
) -> list[Any]:
    """`given` are the call's own tensors, which a module that it takes may hold too.

    `device` says where a tensor goes, from where it was.
    """

    def tensor(kept: Any) -> torch.Tensor:
        if not isinstance(kept, Kept):
            return kept
        if kept.identity in given:
            return given[kept.identity]
        copy = kept.values.to(device(str(kept.values.device)), copy=True)
        widened = wide and copy.is_floating_point()
        return (copy.double() if widened else copy).requires_grad_(kept.wanted)

    done: dict[int, Any] = {}
    return [_copy(each, tensor, done) for each in values]


def summary(value: Any) -> str:
    """Equal for objects that are likely to lead a Function down the same path."""
    if isinstance(value, _PLAIN):
        return repr(value)
    fields = value if isinstance(value, dict) else getattr(value, "__dict__", {})
    plain = [repr(each) for each in list(fields.values()) if isinstance(each, _PLAIN)]
    return f"{getattr(value, '__qualname__', type(value).__qualname__)}{plain}"


@contextmanager
def models_spared() -> Iterator[None]:
    """A Function may reach a model through a closure, and add to its gradients and statistics."""
    modules = steps.instances(torch.nn.Module)
    parameters, buffers = (
        {id(t): t for m in modules for t in vars(m).get(table, {}).values() if t is not None}
        for table in ("_parameters", "_buffers")
    )
    gradients = [(p, p.grad) for p in parameters.values() if type(p) is torch.nn.Parameter]
    statistics = [(b, b.detach().clone()) for b in buffers.values() if type(b) is torch.Tensor]
    tables = [(t, dict(t)) for m in modules for t in (vars(m), vars(m).get("_buffers", {}))]
    for parameter, _ in gradients:
        parameter.grad = None
    try:
        yield
    finally:
        for table, before in tables:
            table.update(before)
        for parameter, gradient in gradients:
            parameter.grad = gradient
        for buffer, values in statistics:
            buffer.data = values if buffer.layout != torch.strided else buffer.data.copy_(values)
