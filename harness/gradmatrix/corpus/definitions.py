"""Definitions in the harness's own source, with all that they use, to hash or to copy."""

from __future__ import annotations

import ast
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache

from gradmatrix.locations import PACKAGE

KIT = "gradmatrix.kit"
WHOLE_KIT = ((KIT, ""), (KIT, "*"), ("gradmatrix", "kit"))
LEAK_PROBE, LEAK_READER = "track_graph", "live_graph_counts"
_ONE_LINE_BLOCK = re.compile(r"(?m)^( +)((?:if|with) .*:)\n\1    (.*)$(?!\n\1(    |el))")


@dataclass(frozen=True, order=True)
class Import:
    """One name that an import statement brings in."""

    module: str
    member: str
    """Empty for `import module`."""
    name: str
    """What it binds."""


@dataclass(frozen=True)
class Definition:
    """One top-level statement of a gradmatrix module, with its text and the names that it uses."""

    name: str
    text: str
    uses: frozenset[str]


def imports_of(node: ast.Import | ast.ImportFrom) -> Iterator[Import]:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            module = "." * node.level + (node.module or "")
            yield Import(module, alias.name, alias.asname or alias.name)
        else:
            yield Import(alias.name, "", alias.asname or alias.name.partition(".")[0])


def first_line(node: ast.stmt, lines: list[str]) -> int:
    """The index of a statement's first line, counting its decorators and the comments on it."""
    start = min(n.lineno for n in (node, *getattr(node, "decorator_list", ()))) - 1
    while start and lines[start - 1].startswith("#"):
        start -= 1
    return start


def names_in(node: ast.AST) -> frozenset[str]:
    return frozenset(each.id for each in ast.walk(node) if isinstance(each, ast.Name))


def _defined(node: ast.stmt) -> str:
    """A statement that binds no name gets one that is no identifier."""
    if isinstance(node, ast.FunctionDef | ast.ClassDef):
        return node.name
    if isinstance(node, ast.Assign):
        return ast.unparse(node.targets[0])
    return ast.unparse(node.target) if isinstance(node, ast.AnnAssign) else f"line {node.lineno}"


@cache
def contents(module: str) -> dict[str, Import | Definition]:
    """What each top-level name of a gradmatrix module is."""
    source = PACKAGE.joinpath(*module.split(".")[1:]).with_suffix(".py").read_text("utf-8")
    lines = re.sub(r" +# noqa.*", "", source).split("\n")
    found: dict[str, Import | Definition] = {}
    for node in ast.parse(source).body:
        if isinstance(node, ast.Import | ast.ImportFrom):
            found |= {each.name: each for each in imports_of(node)}
        else:
            name = _defined(node)
            text = "\n".join(lines[first_line(node, lines) : node.end_lineno])
            found[name] = Definition(name, text, names_in(node))
    return found


def _needed(
    known: Mapping[str, Import | Definition], names: Iterable[str], own: Collection[str] = ()
) -> tuple[set[Import], list[Definition]]:
    """The items with these names and all that they use, apart from `own`, in the order given."""
    used, waiting = set(own), set(names)
    while waiting := waiting - used:
        used |= waiting
        waiting = {n for name in waiting for n in getattr(known.get(name), "uses", ())}
    found = [item for name, item in known.items() if name in used and name not in own]
    return (
        {item for item in found if isinstance(item, Import)},
        [item for item in found if isinstance(item, Definition)],
    )


def gather(module: str, names: Iterable[str]) -> tuple[set[Import], list[Definition]]:
    """The named definitions of one module and those that they use there, with their imports."""
    return _needed(contents(module), names)


class _Bare(ast.NodeTransformer):
    """Takes away annotations, caches and the docstrings of functions."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.returns = None
        node.decorator_list = [d for d in node.decorator_list if "cache" not in ast.unparse(d)]
        if ast.get_docstring(node) is not None:
            del node.body[0]
        return self.generic_visit(node)

    def visit_arg(self, node: ast.arg) -> ast.AST:
        return ast.arg(node.arg)

    def visit_AnnAssign(self, node: ast.AnnAssign) -> ast.AST:
        return ast.Assign([node.target], node.value, lineno=0) if node.value else node


@cache
def _shortened(item: Definition) -> Definition:
    tree = _Bare().visit(ast.parse(item.text))
    text = _ONE_LINE_BLOCK.sub(r"\1\2 \3", re.sub(r"\n\n+", "\n", ast.unparse(tree)))
    return replace(item, text=text, uses=names_in(tree))


def bare(
    modules: Iterable[str], names: Iterable[str], own: Collection[str] = ()
) -> tuple[set[Import], list[Definition]]:
    """What these names need of these modules, in the fewest lines, to be copied into a script.

    The script defines the names in `own` itself.
    """
    known: dict[str, Import | Definition] = {}
    for name, item in (pair for module in modules for pair in contents(module).items()):
        if isinstance(item, Definition):
            known[name] = _shortened(item)
        elif not item.module.startswith("gradmatrix."):
            known.setdefault(name, item)
    return _needed(known, names, own)


def helpers(item: Import, tree: ast.Module) -> list[str]:
    """The kit's names that one import brings into a file, as far as the file may use them."""
    if item.module == KIT and item.member not in ("", "*"):
        return [item.member]
    if (item.module, item.member) not in WHOLE_KIT:
        return []
    words = {getattr(node, "id", None) or getattr(node, "attr", None) for node in ast.walk(tree)}
    return [n for n, each in contents(KIT).items() if n in words and isinstance(each, Definition)]


def with_reader(names: Collection[str]) -> list[str]:
    """These helpers of the kit, with the reader of the leak probe if they include that probe."""
    return [*names, LEAK_READER] if LEAK_PROBE in names else [*names]
