"""Letting torch 1.x load under glibc 2.41 and later.

Some of its libraries ask for an executable stack, by an oversight of their build, and glibc now
refuses to load those.
"""

from __future__ import annotations

import struct
from collections.abc import Mapping
from pathlib import Path

_TUNABLE = "glibc.rtld.execstack"
_PT_GNU_STACK, _EXECUTABLE = 0x6474E551, 1


def permitting(variables: Mapping[str, str]) -> dict[str, str]:
    """This serves an environment that is not ours to change, too. An older glibc ignores it."""
    theirs = [t for t in variables.get("GLIBC_TUNABLES", "").split(":") if t and _TUNABLE not in t]
    return {**variables, "GLIBC_TUNABLES": ":".join([*theirs, f"{_TUNABLE}=2"])}


def withdraw_request(environment: Path) -> None:
    """Clear the one header bit that asks for it, so that the interpreter works by itself too."""
    for library in environment.glob("lib/*/site-packages/torch/lib/*.so*"):
        with library.open("rb") as file:
            head = file.read(64)
            if not head.startswith(b"\x7fELF\x02\x01"):
                continue
            start, size, count = struct.unpack_from("<32xQ14xHH", head)
            file.seek(start)
            table = file.read(size * count)
        for at in range(0, len(table), size):
            kind, flags = struct.unpack_from("<II", table, at)
            if kind == _PT_GNU_STACK and flags & _EXECUTABLE:
                with library.open("r+b") as file:
                    file.seek(start + at + 4)
                    file.write(struct.pack("<I", flags & ~_EXECUTABLE))
