"""The corpus cases that may explain a difference."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradmatrix.corpus import selection
from gradmatrix.corpus.case import Case, role
from gradmatrix.files import decoded
from gradmatrix.results import Sheet, baseline, changes
from gradmatrix.runner.scripts import Script
from gradmatrix.runner.targets import Target
from gradmatrix.scan.project import scan
from gradmatrix.tools.compare.answer import Answer
from gradmatrix.verdict import WRONG, Kind, Verdict
from gradmatrix.worker.observe.places import shortened

_MOST = 3
_OTHER_NUMBERS = WRONG | {Verdict.DIFFERS}
_NO_NUMBERS = frozenset({Verdict.RAISES, Verdict.CRASHES})


@dataclass(frozen=True)
class Lead:
    """A case of the corpus that may explain a difference, and why it fits."""

    case: str
    title: str
    why: str


def _changed(old: Sheet, new: Sheet, symptoms: frozenset[Verdict]) -> Iterator[tuple[str, str]]:
    for change in changes.between(old, new).changes:
        before, after = change.old.verdict, change.new.verdict
        fits = {before, after} & symptoms and not {before, after} <= WRONG
        if fits and (symptoms is _NO_NUMBERS or not {before, after} & _NO_NUMBERS):
            yield change.case, f"{before.value} on {old.torch}, {after.value} on {new.torch}"


def _failing(sheet: Sheet, symptoms: frozenset[Verdict]) -> Iterator[tuple[str, str]]:
    for cell in sheet.cells:
        if cell.verdict in symptoms and role(cell.variant) != "fixed":
            yield cell.case, f"`{cell.variant}` is {cell.verdict.value} on {sheet.torch}"


def _rank(case: Case, text: str) -> tuple[int, bool, int]:
    """Likeliest first. A case that asks for more APIs is less likely to match by chance."""
    clues = sum(bool(re.search(clue, text, re.IGNORECASE)) for clue in case.hints.clues)
    convention = case.rules.kind is Kind.CONVENTION
    return -clues - case.hints.common, convention, -len(case.hints.apis)


def leads(answer: Answer, scripts: Sequence[Script], targets: Sequence[Target]) -> list[Lead]:
    """Cases whose APIs the code uses, and whose published verdicts would give this symptom."""
    sheets = [sheet for target in targets if (sheet := baseline.nearest(str(target), "cpu"))]
    difference = answer.deciding.difference
    # An edit that scales every gradient has explained itself.
    scaled = len(scripts) > 1 and difference and (difference.factor() or difference.factor(True))
    if len(sheets) != len(targets) or scaled:
        return []
    error = None if difference else next(filter(None, answer.deciding.errors), None)
    symptoms = _NO_NUMBERS if error else _OTHER_NUMBERS
    told: dict[str, str] = {}
    old, new = sheets[0], sheets[-1]
    found = _failing(new, symptoms) if len(sheets) == 1 else _changed(old, new, symptoms)
    for name, story in found:
        told.setdefault(name, story)
    cases = [case for case in selection.select([]) if case.id in told]
    if error and error.type != "Crash":
        cases = [case for case in cases if case.settings.gives(str(error))]
    files = {*(script.path for script in scripts), *map(Path, answer.files)}
    sources = sorted(file for file in files if file.suffix == ".py" and file.is_file())
    scanned = scan(sources, cases)
    hits = scanned.partial | scanned.hits
    text = "\n".join([str(error or ""), *(decoded(f.read_bytes(), "replace") for f in sources)])
    fitting = sorted((case for case in cases if case.id in hits), key=lambda c: _rank(c, text))
    used = {name: f"{shortened(first.file)}:{first.line}" for name, (first, *_) in hits.items()}
    return [
        Lead(case.id, case.title, f"{told[case.id]}; see {used[case.id]}")
        for case in fitting[:_MOST]
    ]
