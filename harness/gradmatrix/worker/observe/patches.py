"""Changing torch, or Python, for the length of a watch."""

from __future__ import annotations

import sys
from contextlib import ExitStack
from typing import Any, List, Tuple

Patches = List[Tuple[Any, str, Any]]
"""For each attribute to be replaced: its owner, its name and its new value."""

_scriptable: list[Any] = []
"""TorchScript's table holds ids, which must never pass to another object."""


def _tell_compiler(old: Any, new: Any) -> None:
    """Dynamo traces a module in another way, with other guards, if its `_call_impl` is patched.

    That would hide a fault that the script has when nothing watches it.
    """
    for name in ("torch._dynamo.utils", "torch._dynamo.variables.nn_module"):
        known = vars(sys.modules[name]) if name in sys.modules else {}
        if old is not None and known.get("unpatched_nn_module_call_impl") is old:
            known["unpatched_nn_module_call_impl"] = new


def replace(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute until `undo` closes. If others have wrapped it by then, theirs stays."""
    absent = object()
    before = vars(owner).get(name, absent)

    def restore() -> None:
        if vars(owner).get(name) is value:
            delattr(owner, name) if before is absent else setattr(owner, name, before)
            _tell_compiler(value, before)

    setattr(owner, name, value)
    _tell_compiler(before, value)
    undo.callback(restore)


def script_as(wrapper: Any, original: Any) -> None:
    """Keep a wrapped built-in function scriptable. TorchScript knows those by their identity."""
    jit = sys.modules.get("torch.jit._builtins", sys.modules["torch.jit"])
    operator = jit._find_builtin(original)
    if operator is not None:
        jit._register_builtin(wrapper, operator)
        _scriptable.append(wrapper)
