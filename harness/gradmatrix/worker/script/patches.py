"""Changing torch, or Python, for the length of a watch."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any


def replace(undo: ExitStack, owner: Any, name: str, value: Any) -> None:
    """Set an attribute until `undo` closes. If others have wrapped it by then, theirs stays."""
    absent = object()
    before = vars(owner).get(name, absent)

    def restore() -> None:
        if vars(owner).get(name) is value:
            delattr(owner, name) if before is absent else setattr(owner, name, before)

    setattr(owner, name, value)
    undo.callback(restore)
