"""The file of accepted changes: a line for each, as `case.variant old -> new  # why`.

For an operator, `operator:check` stands in place of `case.variant`, and for the calls that a
script makes of one, `operator:call`. An error of the script itself is `script:start`.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from gradmatrix.errors import GradmatrixError, did_you_mean
from gradmatrix.files import decoded, write_atomically
from gradmatrix.report.checks import CHECKS
from gradmatrix.results.changes import Change, Pair
from gradmatrix.tools.upgrade.operators import Shift
from gradmatrix.tools.upgrade.script.check import VARIANT, Call
from gradmatrix.tools.upgrade.script.start import Start
from gradmatrix.verdict import Verdict

AnyChange = Change | Shift | Call | Start

_LINE = re.compile(
    r"(?P<case>.+?)(?:[.:](?P<variant>(?<=\.)(?:broken|tempting|fixed)\w*|(?<=:)[\w-]+))?"
    r"(?::?\s+(?P<old>\S+?)\s*(?:->|\u2192)\s*(?P<new>\S+))?"
)
_HEAD = "# Changes that `gradmatrix upgrade` may pass: case.variant old -> new  # why\n"


@dataclass(frozen=True)
class Rule:
    """What it leaves out, it accepts any of."""

    line: int
    case: str
    variant: str | None
    old: str | None
    new: str | None

    def covers(self, change: AnyChange | Pair) -> bool:
        return (
            self.case == change.case
            and self.variant in (None, change.variant)
            and self.old in (None, change.verdicts[0])
            and self.new in (None, change.verdicts[1])
        )


def _text(path: Path) -> str:
    try:
        return decoded(path.read_bytes())
    except UnicodeError as error:
        raise GradmatrixError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error


def read(path: Path, cases: Collection[str]) -> list[Rule]:
    if not path.exists():
        raise GradmatrixError(
            f"there is no file {path}. Check the path, or add --accept to make it."
        )
    rules = []
    verdicts = [verdict.value for verdict in Verdict]
    for number, line in enumerate(_text(path).split("\n"), 1):
        if found := _LINE.fullmatch(line.partition("#")[0].strip()):
            rule = Rule(number, *found.groups())
            check = rule.variant if f":{rule.variant}" in found[0] else None
            # A script may call what the table of operators lacks.
            called = check == VARIANT and rule.case.startswith("torch.")
            called = called or f"{rule.case}:{check}" == Start.name
            for kind, word, known in (
                ("case or operator", None if called else rule.case, cases),
                ("check", check, [*CHECKS, VARIANT, Start.variant]),
                ("verdict", rule.old, verdicts),
                ("verdict", rule.new, verdicts),
            ):
                if word is not None and word not in known:
                    raise GradmatrixError(
                        f"{path}, line {number}: no {kind} is called {word[:80]!r}."
                        f"{did_you_mean(word, known)} A line is `case.variant old -> new`, "
                        "or `operator:check old -> new`."
                    )
            rules.append(rule)
    return rules


def add(path: Path, changes: Iterable[AnyChange], note: str) -> None:
    """What the file holds already, comments included, stays."""
    before = _text(path).rstrip("\n") + "\n" if path.exists() else _HEAD
    lines = dict.fromkeys(f"{c.name} {' -> '.join(c.verdicts)}  # {note}\n" for c in changes)
    write_atomically(path.resolve(), before.lstrip("\n") + "".join(lines))
