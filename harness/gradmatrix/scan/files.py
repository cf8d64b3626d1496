"""Finding and parsing a project's Python files and notebooks. Nothing in them is run."""

from __future__ import annotations

import ast
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from gradmatrix.corpus.source import decode_source, parse_source

SUFFIXES = (".py", ".pyw", ".ipynb")
MOST_CODE = 1_000_000
"""Bytes of code in one file. Its tree takes a few hundred times as much memory."""
MOST_NOTEBOOK = 50_000_000
"""Bytes of a notebook with its outputs."""
_FOREIGN = {"site-packages", "dist-packages", "node_modules", "__pycache__"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")
_PYTHON_CELL = re.compile(r"\s*%%((time|timeit|capture|prun|wandb)\b|(write)?file\b.*\.py\b).*")
_WRAPPING_MAGIC = re.compile(r"^(\s*)%(?:time|timeit|prun) +(?:-\w+ *\d* +)*", re.MULTILINE)
_MAGIC = re.compile(
    r"(?m)^([ \t]*)(?:(?:[\w, ]+= *)?(?:%[a-zA-Z%]|!(?!=))|\?|[\w.]+\?+$"
    r"|(?:pip|conda|cd|ls|mkdir) +[-\w./~])(?:.*\\\n)*.*"
)


@dataclass(frozen=True)
class Unit:
    """A Python file, or one cell of a notebook."""

    tree: ast.Module
    lines: list[str]
    cell: int | None = None
    """Counted from 1, over cells of every type."""


@dataclass(frozen=True)
class Unreadable:
    """A file, or a cell of one, that could not be scanned."""

    file: str
    reason: str
    line: int | None = None


def walk(root: Path, problems: list[Unreadable]) -> Iterator[Path]:
    """Hidden folders and installed packages are passed over, unless `root` is inside one."""
    if not root.is_dir():
        yield root
        return
    visited = set()

    def refused(error: OSError) -> None:
        problems.append(Unreadable(str(error.filename), error.strerror or str(error)))

    for folder, children, names in os.walk(root, onerror=refused, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            children.clear()
            continue
        visited.add(real)
        children[:] = sorted(
            name
            for name in children
            if not name.startswith(".")
            and name not in _FOREIGN
            and not any(os.access(Path(folder, name, m), os.F_OK) for m in _ENVIRONMENT_MARKS)
        )
        for name in sorted(names):
            if name.lower().endswith(SUFFIXES) and not name.startswith("."):
                yield Path(folder, name)


def _parse_cell(source: str) -> ast.Module | None:
    """None for a cell in another language. Line numbers are kept."""
    if found := _PYTHON_CELL.match(source):
        source = "\n" * found[0].count("\n") + source[found.end() :]
    elif source.lstrip().startswith("%%"):
        return None
    try:
        return parse_source(source)
    except SyntaxError:
        source = _WRAPPING_MAGIC.sub(r"\1", source)
        return parse_source(_MAGIC.sub(lambda m: f"{m[1]}pass" + "\n" * m[0].count("\n"), source))


def _cells(text: str) -> Iterator[tuple[int, str]]:
    try:
        notebook = json.loads(text)
        cells = notebook["cells"] if "cells" in notebook else notebook["worksheets"][0]["cells"]
        for number, cell in enumerate(cells, 1):
            if cell["cell_type"] == "code":
                source = "".join(cell.get("source") or cell.get("input") or "")
                yield number, re.sub(r"\r\n?", "\n", source)
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise ValueError(f"it is not a whole notebook ({error})") from error


def _reason(error: Exception) -> str:
    if isinstance(error, SyntaxError):
        return f"line {error.lineno}: {error.msg}" if error.lineno else error.msg
    if isinstance(error, RecursionError | MemoryError):
        return "it is nested too deeply"
    return (error.strerror if isinstance(error, OSError) else None) or str(error)


_FAILURES = (OSError, SyntaxError, ValueError, RecursionError, MemoryError)


def _check_size(size: int, most: int, what: str) -> None:
    if size > most:
        raise ValueError(f"{what} has {size:,} bytes, and the limit is {most // 1_000_000} MB")


def units(path: Path, problems: list[Unreadable]) -> Iterator[Unit]:
    """One faulty cell does not hide the rest of its notebook."""
    try:
        if path.exists() and not path.is_file():
            raise ValueError("it is not a regular file")
        notebook = path.suffix.lower() == ".ipynb"
        _check_size(path.stat().st_size, MOST_NOTEBOOK if notebook else MOST_CODE, "it")
        # Names are ASCII, so a comment in some legacy encoding costs nothing.
        text = decode_source(path.read_bytes(), "replace")
        if not notebook:
            yield Unit(parse_source(text), text.split("\n"))
            return
        cells = list(_cells(text))
        _check_size(sum(len(source) for _, source in cells), MOST_CODE, "its code")
        for number, source in cells:
            try:
                if tree := _parse_cell(source):
                    yield Unit(tree, source.split("\n"), number)
            except _FAILURES as error:
                problems.append(Unreadable(str(path), f"cell {number}, {_reason(error)}"))
    except _FAILURES as error:
        problems.append(Unreadable(str(path), _reason(error), getattr(error, "lineno", None)))
