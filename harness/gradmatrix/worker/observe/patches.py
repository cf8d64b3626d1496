"""Changing torch, or Python, for the length of a watch."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any

_scriptable: list[Any] = []
"""TorchScript's table holds ids, which must never pass to another object."""


def replace(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute until `undo` closes. If others have wrapped it by then, theirs stays."""
    absent = object()
    before = vars(owner).get(name, absent)

    def restore() -> None:
        if vars(owner).get(name) is value:
            delattr(owner, name) if before is absent else setattr(owner, name, before)

    setattr(owner, name, value)
    undo.callback(restore)


def script_as(wrapper: Any, original: Any) -> None:
    """Keep a wrapped built-in function scriptable. TorchScript knows those by their identity."""
    jit = sys.modules.get("torch.jit._builtins", sys.modules["torch.jit"])
    operator = jit._find_builtin(original)
    if operator is not None:
        jit._register_builtin(wrapper, operator)
        _scriptable.append(wrapper)
