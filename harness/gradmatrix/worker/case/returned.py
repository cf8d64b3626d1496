"""Reading what a function returned, and pairing it with what `expected` did. Needs numpy alone."""

from __future__ import annotations

import ast
import inspect
import textwrap
from typing import Any, Iterator, Mapping, NamedTuple, Optional, Tuple, ValuesView

import numpy as np


class Value(NamedTuple):
    """An array of float64 or complex128, and the dtype it had. A plain Python number has none."""

    array: Any
    dtype: str | None


Tree = Any
"""A `Value`, None, or a dict or list of trees. It holds nothing of a case's, so any child can
unpickle it."""
Pair = Tuple[str, Optional[Value], Optional[Value]]

UNNAMED = "gradient"


class CaseError(Exception):
    """The case file, and not torch, is at fault."""


def _value(name: str, item: Any) -> Value:
    dtype = str(item.dtype).replace("torch.", "") if hasattr(item, "dtype") else None
    try:
        if hasattr(item, "detach"):
            item = item.detach().cpu()
            if "strided" not in str(item.layout):
                item = item.to_dense()
            for lazy in ("resolve_conj", "resolve_neg"):
                item = getattr(item, lazy)() if hasattr(item, lazy) else item
            item = (item if "complex" in str(dtype) else item.double()).numpy()
        array = np.asarray(item)
    except (TypeError, ValueError, RuntimeError) as error:
        raise CaseError(f"{name!r} cannot be read as an array: {error}") from error
    if array.dtype.kind not in "biufc":
        raise CaseError(f"{name!r} is a {type(item).__name__}, not a tensor, array, number or None")
    return Value(array.astype(np.complex128 if array.dtype.kind == "c" else np.float64), dtype)


def _inside(name: str, key: str | int) -> str:
    if isinstance(key, int):
        return f"{name or UNNAMED}[{key}]"
    return f"{name}.{key}" if name else key


def _tree(item: Any, name: str) -> Tree:
    if item is None:
        return None
    if isinstance(item, Mapping):
        return {str(key): _tree(part, _inside(name, str(key))) for key, part in item.items()}
    if not isinstance(item, (list, tuple, Iterator, ValuesView)):
        return _value(name or UNNAMED, item)
    items = list(item)
    if all(isinstance(part, (int, float, complex, np.number)) for part in items):
        return _value(name or UNNAMED, items)
    parts = [_tree(part, _inside(name, n)) for n, part in enumerate(items)]
    rows = {part.array.shape for part in parts if isinstance(part, Value)}
    is_matrix = len(rows) == 1 and all(isinstance(p, Value) and p.dtype is None for p in parts)
    return Value(np.stack([part.array for part in parts]), None) if is_matrix else parts


def _has_return(function: Any) -> bool:
    """`return x.grad` may give None, which is a missing gradient. A forgotten `return` is not."""
    try:
        definition = ast.parse(textwrap.dedent(inspect.getsource(function))).body[0]
    except (OSError, TypeError, SyntaxError):
        return True
    waiting = list(definition.body) if isinstance(definition, ast.FunctionDef) else []
    while waiting:
        node: Any = waiting.pop()
        if isinstance(node, ast.Return) and node.value:
            return True
        if not isinstance(node, ast.FunctionDef):
            waiting += ast.iter_child_nodes(node)  # type: ignore[arg-type]
    return not isinstance(definition, ast.FunctionDef)


def values(returned: Any, function: Any = None) -> Tree:
    if returned is None and not (function and _has_return(function)):
        raise CaseError("returned nothing. End it with the gradient, as in `return x.grad`")
    if isinstance(returned, (Mapping, list, tuple)) and not returned:
        raise CaseError(f"returned an empty {type(returned).__name__}, with nothing to compare")
    return _tree(returned, "")


def reference(returned: Any) -> Tree:
    found = values(returned)
    for name, value, _ in pairs(found, found):
        if value is not None and not np.isfinite(value.array).all():
            raise CaseError(f"returned NaN or infinity for {name!r}")
    return found


def _members(tree: Tree, like: list[Tree]) -> list[Tree]:
    """`tree` as a list to set beside `like`: an array by its rows, or else as the only member."""
    if isinstance(tree, list):
        return tree
    if tree is None:
        return [None] * len(like)
    array, dtype = tree
    whole = len(like) == 1 and (not isinstance(like[0], Value) or like[0].array.ndim == array.ndim)
    return [tree] if whole or not array.ndim else [Value(np.asarray(row), dtype) for row in array]


def _named_pairs(got: Tree, expected: Tree, name: str) -> Iterator[Pair]:
    named = got if isinstance(got, dict) else expected
    sides = [
        side if isinstance(side, dict) else dict.fromkeys(named, side) for side in (got, expected)
    ]
    if len(named) != 1 and not all(
        isinstance(side, (dict, type(None))) for side in (got, expected)
    ):
        raise CaseError(
            f"and `expected` must both return a dict or neither, but only one has {sorted(named)}"
        )
    if sides[0].keys() != sides[1].keys():
        raise CaseError(
            f"returned the keys {sorted(sides[0])}, but `expected` gives {sorted(sides[1])}"
        )
    for key in sides[1]:
        yield from pairs(sides[0][key], sides[1][key], _inside(name, key))


def pairs(got: Tree, expected: Tree, name: str = "") -> Iterator[Pair]:
    """Each value's name, with what was got and what was expected, in the same shape."""
    if isinstance(got, dict) or isinstance(expected, dict):
        yield from _named_pairs(got, expected, name)
    elif isinstance(got, list) or isinstance(expected, list):
        like = got if isinstance(got, list) else expected
        ours, theirs = _members(got, like), _members(expected, like)
        if len(ours) != len(theirs):
            raise CaseError(
                f"{name or UNNAMED!r} holds {len(ours)} values, but `expected` gives {len(theirs)}"
            )
        for n, (one, other) in enumerate(zip(ours, theirs)):
            yield from pairs(one, other, _inside(name, n))
    else:
        if got is not None and expected is not None and got.array.shape != expected.array.shape:
            if got.array.size * expected.array.size != 1 or None not in (got.dtype, expected.dtype):
                raise CaseError(
                    f"{name or UNNAMED!r} has shape {got.array.shape}, "
                    f"but `expected` gives {expected.array.shape}"
                )
            got = Value(got.array.reshape(expected.array.shape), got.dtype)
        yield name or UNNAMED, got, expected
