"""How a project's files import one another. A module is known by the last part of its name."""

from __future__ import annotations

import ast
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from gradmatrix.scan.files import Unit

Aliases = dict[str, set[str]]
"""A name, or `*`, to the dotted names it may stand for."""

_MOST_NAMES = 200
T = TypeVar("T")


def spread(starts: Iterable[T], step: Callable[[T], Iterable[T]], most: int = -1) -> list[T]:
    """All that can be reached, the nearest first. It stops once it has found `most`."""
    found = list(dict.fromkeys(starts))
    seen = set(found)
    for each in found:  # it grows
        if 0 <= most <= len(found):
            break
        new = [other for other in dict.fromkeys(step(each)) if other not in seen]
        seen.update(new)
        found += new
    return found


def _imported(node: ast.Import | ast.ImportFrom) -> Iterator[tuple[str, str]]:
    """Each name that it binds, with the dotted name behind it."""
    for alias in node.names:
        if isinstance(node, ast.Import):
            root = alias.name.partition(".")[0]
            yield alias.asname or root, alias.name if alias.asname else root
        else:
            parts = (node.module, "" if alias.name == "*" else alias.name)
            # A relative import is marked, so that `from . import torch` is not torch.
            mark = "~" if node.level else ""
            yield alias.asname or alias.name, mark + ".".join(filter(None, parts))


def _statements(units: Sequence[Unit]) -> Iterator[ast.AST]:
    """The statements of these units, at any depth."""
    waiting: list[ast.AST] = [unit.tree for unit in reversed(units)]
    while waiting:
        yield (node := waiting.pop())
        for part in ("finalbody", "orelse", "handlers", "cases", "body"):
            waiting += reversed(getattr(node, part, ()))


def unwound(node: ast.expr) -> tuple[str, str]:
    """Splits `a.b.c` into `a` and `.b.c`. The first is empty unless the chain starts at a name."""
    tail = ""
    while isinstance(node, ast.Attribute):
        tail, node = f".{node.attr}{tail}", node.value
    return node.id if isinstance(node, ast.Name) else "", tail


class Modules:
    """The imports of every file in a project."""

    def __init__(self) -> None:
        self.aliases: dict[Path, Aliases] = {}
        # Pooled over the modules of one name, so that copies of a module cost nothing.
        self._exports: dict[str, Aliases] = defaultdict(dict)
        # A file leads to the names that it imports, and a name to the files that have it.
        self._imports: dict[Path | str, set[Path | str]] = defaultdict(set)
        self._importers: dict[Path | str, set[Path | str]] = defaultdict(set)
        self._followed: dict[str, set[str]] = {}

    def _link(self, source: Path | str, target: Path | str) -> None:
        self._imports[source].add(target)
        self._importers[target].add(source)

    def add(self, path: Path, units: Sequence[Unit]) -> None:
        aliases: Aliases = defaultdict(set)
        for node in _statements(units):
            if isinstance(node, ast.Import | ast.ImportFrom):
                for name, dotted in _imported(node):
                    aliases[name].add(dotted)
                named = [getattr(node, "module", None) or "", *(each.name for each in node.names)]
                for name in ".".join(named).split("."):
                    self._link(path, name)
            elif isinstance(node, ast.Assign):
                first, tail = unwound(node.value)
                found = sorted(root + tail for root in aliases.get(first, ()))
                for bound in node.targets:
                    if found and isinstance(bound, ast.Name):
                        aliases[bound.id].update(found[:4])
        own = path.absolute().parent.name if path.stem == "__init__" else path.stem
        self._link(own, path)
        self.aliases[path] = dict(aliases)
        for name, targets in aliases.items():
            self._exports[own].setdefault(name, set()).update(targets)

    def _targets(self, name: str) -> Iterator[str]:
        parts = [] if name.startswith("torch.") else name.lstrip("~").split(".")
        for n in range(len(parts) - 1):
            aliases = self._exports.get(parts[n], {})
            member, rest = parts[n + 1], parts[n + 2 :]
            starred = (f"{module}.{member}" for module in aliases.get("*", ()))
            for target in aliases.get(member) or starred:
                yield ".".join([target, *rest])

    def followed(self, name: str) -> set[str]:
        """What a name stands for, if it was imported by way of the project's own modules."""
        if name not in self._followed:
            found = spread([name], self._targets, _MOST_NAMES)
            self._followed[name] = {name, *(each for each in found if not each.startswith("~"))}
        return self._followed[name]

    def together(self, paths: Iterable[Path]) -> list[Path]:
        """What may be in one program with these files: all that they and their importers import."""
        own: list[Path | str] = list(paths)
        above = spread(own, lambda each: self._importers.get(each, ()))
        # An `__init__` gathers modules that have nothing to do with one another.
        programs = [each for each in above if isinstance(each, Path) and each.stem != "__init__"]
        below = spread([*own, *programs], lambda each: self._imports.get(each, ()))
        return [each for each in below if isinstance(each, Path)]
