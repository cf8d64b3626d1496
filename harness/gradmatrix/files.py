"""Writing files whole, and naming them briefly."""

from __future__ import annotations

import os
from pathlib import Path


def shortened(file: str) -> str:
    """Relative to the current folder, if it is inside."""
    path = Path(file)
    return str(path.relative_to(Path.cwd())) if path.is_relative_to(Path.cwd()) else file


def write_atomically(path: Path, content: str | bytes) -> None:
    """An interruption leaves the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists() and not path.is_file():
        # Renaming over /dev/stdout or a pipe would replace it.
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return
    draft = path.with_name(f".{path.name}.{os.getpid()}.tmp")
    try:
        draft.write_bytes(content.encode() if isinstance(content, str) else content)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
