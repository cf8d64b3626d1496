"""Hashes of the code that decides what the sweep finds. Comments and docstrings do not count."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

import msgspec

from gradmatrix.corpus.definitions import names_in
from gradmatrix.corpus.source import code_lines, parse_source
from gradmatrix.locations import PACKAGE
from gradmatrix.worker.probes.plan import SITUATIONS, Slot

_PROBES = PACKAGE / "worker" / "probes"
_TABLES = ("CHECKS", "SITUATIONS", "_SLOTS")
"""The tables of `plan.py` of which only the entries that a sweep used count towards its hash."""
_APART = ("plan", "referee", "accelerated")
"""Only a part of the first two counts. The last does not decide what the CPU gives."""


def digest(facts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()


def of_files(paths: Sequence[Path]) -> str:
    assert paths
    sources = (path.read_text(encoding="utf-8") for path in paths)
    return digest([list(code_lines(source, parse_source(source)).values()) for source in sources])


def _of_referee() -> str:
    """The hash of the referee without the bounds of other comparisons than the sweep's."""
    source = (_PROBES / "referee.py").read_text(encoding="utf-8")
    tree = parse_source(source)
    others = [n for n in tree.body if re.match(r"(?!AGAINST_TWIN)\w+ = Referee\(", ast.unparse(n))]
    return digest(list(code_lines(source, tree, others).values()))


@cache
def _of_plan() -> tuple[str, dict[str, str]]:
    """The hash of what all checks share, and that of each check with the functions that it uses."""
    source = (_PROBES / "plan.py").read_text(encoding="utf-8")
    tree = parse_source(source)
    lines = code_lines(source, tree)
    private = {n.name: n for n in tree.body if isinstance(n, ast.FunctionDef) and n.name[0] == "_"}

    def hashed(starts: Iterable[ast.stmt | ast.expr]) -> str:
        nodes = list(starts)
        for node in nodes:
            used = (private[name] for name in names_in(node) & private.keys())
            nodes += [each for each in used if each not in nodes]
        numbers = {n for node in nodes for n in range(node.lineno, (node.end_lineno or 0) + 1)}
        return digest([lines[n] for n in sorted(numbers & lines.keys())])

    assigned = {ast.unparse(n.targets[0]): n for n in tree.body if isinstance(n, ast.Assign)}
    apart = [*private.values(), *(n for name, n in assigned.items() if name.startswith(_TABLES))]
    checks = assigned["CHECKS"].value
    assert isinstance(checks, ast.Dict)
    entries = zip(checks.keys, checks.values, strict=True)
    oracles = [path for path in sorted(_PROBES.glob("*.py")) if path.stem not in _APART]
    shared = of_files(oracles) + _of_referee() + hashed(n for n in tree.body if n not in apart)
    return shared, {ast.literal_eval(key): hashed([value]) for key, value in entries if key}


@cache
def of_slots(slots: tuple[Slot, ...]) -> str:
    """The hash of these checks in these situations. Adding another check leaves it as it is."""
    shared, checks = _of_plan()
    situations = {name: repr(each[1:]) for name, each in SITUATIONS.items()}
    return digest([shared, slots, [(checks.get(c), situations.get(where)) for c, where in slots]])
