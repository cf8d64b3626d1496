"""One case file."""

from __future__ import annotations

import ast
import hashlib
import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from msgspec.structs import asdict
from packaging.version import Version

from gradmatrix.corpus import fingerprint, hints, settings
from gradmatrix.corpus.fingerprint import Fingerprint
from gradmatrix.corpus.hints import Hints
from gradmatrix.corpus.settings import CaseSettings
from gradmatrix.corpus.source import decode_source, parse_source
from gradmatrix.errors import GradmatrixError
from gradmatrix.locations import CASES
from gradmatrix.verdict import Rules

ROLES = ("broken", "tempting", "fixed")

_VARIANT = r"broken(?:_\w+)?|tempting_\w+|fixed(?:_\w+)?"
_NUMBERED = re.compile(rf"({'|'.join(ROLES)})(\d+)")
_SAY_NOTHING_OF_FAILURES = {"packages", "rtol"}


@dataclass(frozen=True)
class Case:
    """One file that reproduces a failure, as read from its source without running it."""

    path: Path
    source: str
    """Decoded, with `\\n` line endings."""
    hash: str
    """The hash of the whole source."""
    variants: dict[str, str]
    """Name to docstring: the broken ones, then the tempting, then the fixes."""
    title: str = ""
    explanation: str = ""
    settings: CaseSettings = field(default_factory=CaseSettings)
    hints: Hints = field(default_factory=Hints)
    rules: Rules = field(default_factory=Rules)
    problem: str = ""
    """Why it cannot run. Its cells are then `error`."""
    id: str = ""
    topic: str = ""
    """The name of the case's folder in the corpus. A user's own file has none."""
    is_script: bool = False
    """A plain script, whose one variant is to run it."""

    @cached_property
    def fingerprint(self) -> Fingerprint:
        if self.problem:
            return Fingerprint(self.hash, "")
        return fingerprint.of(self.source, self.settings)

    def unmet_need(self, variant: str, torch: Version) -> str | None:
        # A nightly of 2.4 counts as 2.4.
        release = Version(torch.base_version)
        needs = self.settings.needs_of(variant)
        return next((need for need in needs if release not in settings.specifier(need)), None)


def role(variant: str) -> str:
    return variant.partition("_")[0]


def _assignments(node: ast.stmt) -> list[tuple[str, ast.expr]]:
    if isinstance(node, ast.Assign):
        return [(name.id, node.value) for name in node.targets if isinstance(name, ast.Name)]
    if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name) and node.value:
        return [(node.target.id, node.value)]
    return []


def _is_function(value: ast.expr | None, known: Collection[str], makers: Collection[str]) -> bool:
    """`known` are the names of functions, and `makers` of those that return one."""
    if isinstance(value, ast.Call):
        called = ast.unparse(value.func)
        variants = [name for name in known if re.fullmatch(_VARIANT, name)]
        wraps = called.endswith("compile") and any(ast.unparse(a) in variants for a in value.args)
        return wraps or called.endswith("partial") or called in makers
    return isinstance(value, ast.Lambda) or (isinstance(value, ast.Name) and value.id in known)


def _functions(body: list[ast.stmt]) -> dict[str, str]:
    """Module-level functions and their docstrings. `fixed_noise = randn(8)` is not one."""
    found: dict[str, str] = {}
    makers: set[str] = set()
    for node in body:
        if isinstance(node, ast.FunctionDef):
            found[node.name] = " ".join((ast.get_docstring(node) or "").split())
            inner, last = _functions(node.body), node.body[-1]
            if isinstance(last, ast.Return) and _is_function(last.value, found | inner, makers):
                makers.add(node.name)
        elif isinstance(node, ast.If) and "__name__" not in ast.unparse(node.test):
            found |= _functions(node.body + node.orelse)
        elif isinstance(node, ast.ImportFrom):
            names = (alias.asname or alias.name for alias in node.names)
            found |= {name: "" for name in names if name in ("broken", "fixed", "expected")}
        for name, value in _assignments(node):
            if _is_function(value, found, makers):
                found[name] = ""
    return found


def _in_order(functions: dict[str, str]) -> dict[str, str]:
    names = [name for name in functions if re.fullmatch(_VARIANT, name)]
    return {name: functions[name] for name in sorted(names, key=lambda n: ROLES.index(role(n)))}


def calls_something(node: ast.AST) -> bool:
    """Whether executing it calls something. Defining a function does not run its body."""
    children = list(ast.iter_child_nodes(node))
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
        children = [node.args]
    return isinstance(node, ast.Call) or any(map(calls_something, children))


def _parse(case: Case) -> Case:
    tree = parse_source(case.source)
    functions = _functions(tree.body)
    variants = _in_order(functions)
    # A script may well call its own `broken()` and `fixed()`, and print what they give.
    called = (ast.unparse(n.func) for n in ast.walk(tree) if isinstance(n, ast.Call))
    is_script = "expected" not in functions and calls_something(tree) and {*variants} <= {*called}
    if is_script and not case.topic:
        case, variants = replace(case, is_script=True), {"broken": ""}
    elif not any(role(variant) == "broken" for variant in variants):
        raise ValueError("it defines no function `broken`. Add one that returns the gradients")
    elif misnamed := next(filter(None, map(_NUMBERED.fullmatch, functions)), None):
        raise ValueError(f"`{misnamed[0]}` would not run. Name it `{misnamed[1]}_{misnamed[2]}`")
    elif "expected" not in functions:
        raise ValueError("it defines no function `expected`. Add one that returns the right answer")
    title, _, explanation = (ast.get_docstring(tree) or "").partition("\n")
    case = replace(case, variants=variants, title=title, explanation=explanation.strip())
    found = [value for node in tree.body for name, value in _assignments(node) if name == "CASE"]
    if not found:
        return case
    try:
        literal = ast.literal_eval(found[-1])
    except (ValueError, TypeError) as error:
        raise ValueError(
            f"line {found[-1].lineno}: CASE must be a literal dict, with no names or calls in it"
        ) from error
    parsed = settings.parse(literal, variants)
    if own := {key: literal[key] for key in hints.KEYS if key in literal}:
        case = replace(case, hints=hints.parse(asdict(case.hints) | own, "CASE"))
    if literal and set(literal) <= _SAY_NOTHING_OF_FAILURES:
        return replace(case, settings=parsed)
    return replace(case, settings=parsed, rules=Rules(parsed.kind, parsed.raises, parsed.warns))


def read(path: Path) -> Case:
    """A faulty file gives a case with a `problem`, so that the rest of a run goes on."""
    try:
        content = path.read_bytes()
    except OSError as error:
        raise GradmatrixError(f"cannot read {path}: {error.strerror}.") from error
    problem = ""
    try:
        source = decode_source(content)
    except (SyntaxError, UnicodeError) as error:
        source = content.decode("utf-8", "replace")
        problem = f"it is not UTF-8 text ({error}). Save it as UTF-8"
    guessed = _in_order(dict.fromkeys(re.findall(r"^def (\w+)", source, re.MULTILINE), ""))
    in_corpus = path.parent.parent == CASES
    case = Case(
        path,
        source,
        hashlib.sha256(source.encode()).hexdigest()[:16],
        guessed or {"broken": ""},
        id=path.stem.encode("utf-8", "replace").decode(),
        topic=path.parent.name if in_corpus else "",
        hints=hints.of(path) if in_corpus else Hints(),
    )
    try:
        if not problem:
            return _parse(case)
    except SyntaxError as error:
        problem = f"line {error.lineno}: {error.msg}" if error.lineno else error.msg
    except (ValueError, RecursionError) as error:
        problem = str(error)
    return replace(case, problem=f"{case.id}{path.suffix}: {problem}")
