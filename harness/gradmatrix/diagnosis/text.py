"""Findings in 80 columns, and as JSON."""

from __future__ import annotations

import textwrap
from dataclasses import asdict
from pathlib import Path
from typing import Any, Callable, Iterator

from gradmatrix.diagnosis.advice import ADVICE
from gradmatrix.diagnosis.findings import Diagnosis, Finding, Kind, Line, Place, Subject

Clean = Callable[[str], str]
"""Makes the user's text safe for a terminal."""

_WIDTH, _MARGIN = 80, 14
_MOST_TENSORS = 3
_TITLES = {
    Kind.CHANGED: "A tensor was changed after it was saved for backward",
    Kind.HOOK: "A full backward hook met an in-place operation",
    Kind.CARRIED: "A graph was carried into a later backward call",
    Kind.PILE: "Graphs are piling up in memory",
    Kind.MIXED: "An optimizer stepped on another loss's gradient too",
}
_LABELS = {
    "saved": "saved",
    "mutated": "changed",
    "carried": "carried",
    "registered": "registered",
    "earlier_backward": "freed",
    "backward": "backward",
    "step": "stepped",
}
_OWN_LABELS = {
    Kind.HOOK: {"saved": "wrapped"},
    Kind.CARRIED: {"saved": "made"},
    Kind.PILE: {"saved": "made"},
    Kind.MIXED: {"mutated": "added to", "backward": "other loss"},
}
_SILENT = {
    Kind.HOOK: "only warned. The hook gets wrong gradients, or is never called.",
    Kind.PILE: "stayed silent.",
}


def as_json(finding: Finding) -> dict[str, Any]:
    return {**asdict(finding), **ADVICE[finding.cause]._asdict()}


def _row(label: str, text: str) -> list[str]:
    first, later = f"   {label}".ljust(_MARGIN), " " * _MARGIN
    return textwrap.wrap(
        text, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )


def _where(line: Line) -> str:
    file = (
        line.file.rpartition("site-packages")[2].lstrip("/\\")
        if "site-packages" in line.file
        else line.file
    )
    if Path.cwd() in Path(file).parents:
        file = str(Path(file).relative_to(Path.cwd()))
    return f"{file}:{line.line}"


def _place(place: Place) -> Iterator[str]:
    details = [f"in {place.module}"] if place.module else []
    if place.operation == "unseen":
        details.append("or shortly before")
    elif place.operation not in ("", "backward", "grad", "step"):
        details.append(f"by {place.operation}")
    yield ", ".join([_where(place), *details])
    yield f"| {place.source}"
    if place.library:
        yield f"inside {_where(place.library)}"
        yield f"| {place.library.source}"
    if place.callers:
        yield "called from " + ", ".join(map(_where, place.callers))


def _subject(subject: Subject) -> str:
    return subject.name if subject.shape is None else f"{subject.name} {list(subject.shape)}"


def _rows(finding: Finding) -> Iterator[tuple[str, str]]:
    if finding.tensor:
        subjects = [finding.tensor, *finding.other_tensors]
        more = len(subjects) - _MOST_TENSORS
        listed = ", ".join(map(_subject, subjects[:_MOST_TENSORS]))
        yield "tensor", listed + (f" and {more} more" if more > 0 else "")
    labels, places = {**_LABELS, **_OWN_LABELS.get(finding.kind, {})}, finding.places
    for role, label in labels.items():
        if role in places:
            for number, text in enumerate(_place(places[role])):
                yield "" if number else label, text
        elif finding.kind is Kind.CHANGED and role in ("saved", "mutated"):
            yield label, "at a line that could not be seen"
    if finding.raised:
        message = (finding.error or "").partition(" Hint:")[0]
        yield "torch", "raised: " + (message if len(message) < 300 else f"{message[:300]} [cut]")
    else:
        yield "torch", _SILENT.get(finding.kind, "stayed silent.")
    advice = ADVICE[finding.cause]
    yield "fix", advice.fix
    yield "lesson", f"gradmatrix show {advice.lesson}"


def render(diagnosis: Diagnosis, clean: Clean) -> list[str]:
    lines = []
    for number, finding in enumerate(diagnosis.findings, 1):
        unit = "or more" if finding.kind is Kind.PILE else "times"
        times = f" ({finding.count} {unit})" if finding.count > 1 else ""
        lines.append(f"{number}. {_TITLES[finding.kind]}{times}")
        lines += [line for label, text in _rows(finding) for line in _row(label, clean(text))]
        lines.append("")
    limits = {
        "Not watched:": diagnosis.unwatched,
        "Not checked, because this torch lacks a name that gradmatrix reads:": diagnosis.unchecked,
    }
    for heading, notes in limits.items():
        lines += [heading] if notes else []
        for note in notes:
            lines += textwrap.wrap(clean(note), _WIDTH, initial_indent="- ", subsequent_indent="  ")
        lines += [""] if notes else []
    return lines


def counted(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
