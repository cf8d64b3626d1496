"""Reading files as people save them, writing them whole, and naming them briefly."""

from __future__ import annotations

import io
import json
import os
import shutil
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path


def decoded(content: bytes, errors: str = "strict") -> str:
    """UTF-8, or the UTF-16 that Windows PowerShell writes. Every line ends in `\\n`."""
    return io.TextIOWrapper(io.BytesIO(content), json.detect_encoding(content), errors).read()


def some(names: Sequence[str], most: int) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def _is_standard_output(path: Path) -> bool:
    """Whether it is a link such as /dev/stdout, which looks like a file after `> FILE`."""
    with suppress(OSError):
        return path.is_symlink() and os.path.samestat(path.stat(), os.fstat(1))
    return False


def write_atomically(path: Path, content: str | bytes) -> None:
    """An interruption leaves the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    content = content.encode() if isinstance(content, str) else content
    if _is_standard_output(path):
        sys.stdout.flush()
        sys.stdout.buffer.write(content)
        return
    if path.exists() and not path.is_file():
        # Renaming over a device or a pipe would replace it.
        path.write_bytes(content)
        return
    path = Path(os.path.realpath(path))  # A link stays a link.
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        with draft.open("wb") as file:
            with suppress(OSError):  # It is new, or its file system has no modes.
                shutil.copymode(path, draft)
            file.write(content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
