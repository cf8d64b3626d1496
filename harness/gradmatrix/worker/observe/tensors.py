"""Finding the tensors among a call's arguments and results."""

from __future__ import annotations

from typing import Any, Callable, Iterable

import torch
from torch import Tensor

is_wrapped: Callable[[Tensor], bool] = getattr(
    getattr(torch._C, "_functorch", None), "is_functorch_wrapped_tensor", lambda _: False
)
"""Whether `torch.func` has wrapped another tensor in this one."""


def mapped(value: Any, kind: type, change: Callable[[Any], Any]) -> Any:
    """The value with `change` applied to each `kind` in it, also inside lists, tuples and dicts."""
    if isinstance(value, kind):
        return change(value)
    if type(value) in (list, tuple):
        return type(value)(mapped(each, kind, change) for each in value)
    if type(value) is dict:
        return {key: mapped(each, kind, change) for key, each in value.items()}
    return value


def tensors_in(values: Iterable[Any], depth: int = 2) -> list[Tensor]:
    """The tensors among these values, and in lists, tuples and dicts up to `depth` levels down."""
    found = []
    for value in values:
        if isinstance(value, Tensor):
            found.append(value)
        elif depth and isinstance(value, (list, tuple)):
            # `torch.tensor(rows)` may be given millions of numbers.
            if value and not (len(value) > 16 and isinstance(value[0], (int, float))):
                found += tensors_in(value, depth - 1)
        elif depth and isinstance(value, dict):
            found += tensors_in(value.values(), depth - 1)
    return found
