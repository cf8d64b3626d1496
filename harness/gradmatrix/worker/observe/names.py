"""Naming modules and tensors as the script does: `model.layer1.0.weight`, `self.actor.fc`, `w`."""

from __future__ import annotations

from typing import Any, Iterable, Iterator

import torch

from gradmatrix.worker.observe import places, steps, threads

_MOST_MEMBERS = 64


def _members(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    kind = type(value)
    if kind in (list, tuple):
        yield from ((f"{name}[{n}]", item) for n, item in enumerate(value[:_MOST_MEMBERS]))
    elif kind is dict and len(value) <= _MOST_MEMBERS:
        yield from ((f"{name}[{k!r}]", v) for k, v in value.items() if isinstance(k, (str, int)))
    elif kind.__module__ not in ("builtins", "abc") and not _is(value, torch.nn.Module):
        try:
            attributes = object.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        yield from ((f"{name}.{key}", item) for key, item in list(attributes.items()))


def _is(value: Any, cls: type) -> bool:
    return cls in type(value).__mro__


def _variables(scopes: Iterable[dict[str, Any]]) -> list[tuple[str, Any]]:
    """Variables, then what they hold, so that the shortest name comes first."""
    level = [(k, v) for scope in scopes for k, v in list(scope.items()) if not k.startswith("__")]
    found = list(level)
    for _ in range(2):
        level = [member for name, value in level for member in _members(name, value)]
        found += level
    return found


def _own(module: Any, table: str) -> list[tuple[str, Any]]:
    return [(key, item) for key, item in vars(module).get(table, {}).items() if item is not None]


def _descend(name: str, module: Any, found: dict[int, str]) -> None:
    if id(module) in found:
        return
    found[id(module)] = name
    for key, tensor in _own(module, "_parameters") + _own(module, "_buffers"):
        found.setdefault(id(tensor), f"{name}.{key}")
    for key, child in _own(module, "_modules"):
        _descend(f"{name}.{key}", child, found)


def names(scopes: Iterable[dict[str, Any]] | None = None) -> dict[int, str]:
    """A name for the `id` of every module, parameter and buffer, and of tensors in variables.

    `scopes` are by default the user's frames, outermost first. A module that no
    variable holds is named after its class. This walks the heap (0.1 s): call it seldom.
    """
    if scopes is None:
        frames = [f for f in threads.frames() if places.is_users(f.f_code.co_filename)][::-1]
        scopes = [*(dict(f.f_locals) for f in frames), *(f.f_globals for f in frames)]
    variables = _variables(scopes)
    modules = steps.instances(torch.nn.Module)
    children = {id(child) for module in modules for _, child in _own(module, "_modules")}
    held = [(name, value) for name, value in variables if _is(value, torch.nn.Module)]
    found: dict[int, str] = {}
    # A variable's name says more than a position in a list of modules.
    lists = (torch.nn.ModuleList, torch.nn.ParameterList)
    for name, module in held:
        if id(module) not in children and type(module) not in lists:
            _descend(name, module, found)
    for name, module in sorted(held, key=lambda pair: type(pair[1]) in lists):
        _descend(name, module, found)
    for module in modules:
        if id(module) not in children:
            _descend(type(module).__name__, module, found)
    for name, value in variables:
        if _is(value, torch.Tensor):
            found.setdefault(id(value), name)
    return found
