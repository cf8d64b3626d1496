"""A diagnosis as text, in 80 columns."""

from __future__ import annotations

import textwrap
from typing import Callable, Iterator

from gradmatrix.worker.diagnose.findings import Diagnosis, Finding, Place, State, Subject, Wording
from gradmatrix.worker.observe.places import Line
from gradmatrix.worker.script.unchecked import grouped

Clean = Callable[[str], str]
"""Makes the user's text safe for a terminal."""

_WIDTH, _MARGIN = 80, 14
_MOST_TENSORS = 3
_LABELS = {
    "origin": "made",
    "saved": "saved",
    "mutated": "changed",
    "carried": "carried",
    "registered": "registered",
    "earlier_backward": "freed",
    "used": "used",
    "backward": "backward",
    "step": "stepped",
    "optimizer": "optimizer",
    "failed": "failed",
}


def clipped(text: str, longest: int) -> str:
    return text if len(text) <= longest else f"{text[:longest]} [cut]"


def _row(label: str, text: str) -> list[str]:
    first, later = f"   {label}".ljust(_MARGIN), " " * _MARGIN
    return textwrap.wrap(
        text, _WIDTH, initial_indent=first, subsequent_indent=later, break_on_hyphens=False
    )


def _where(line: Line) -> str:
    if "site-packages" in line.file:
        inside = line.file.rpartition("site-packages")[2].lstrip("/\\")
        return f"{inside}:{line.line}"
    return str(line)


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


def _tensors(finding: Finding) -> str:
    subjects = [_subject(each) for each in (finding.tensor, *finding.other_tensors) if each]
    more = len(subjects) - _MOST_TENSORS
    return ", ".join(subjects[:_MOST_TENSORS]) + (f" and {more} more" if more > 0 else "")


def _rows(finding: Finding, wording: Wording) -> Iterator[tuple[str, str]]:
    if finding.at:
        yield "look at", _where(finding.at)
        shown = [(p.file, p.line) for role, p in finding.places.items() if role != "at"]
        if (finding.at.file, finding.at.line) not in shown:
            yield "", f"| {finding.at.source}"
    if finding.detail:
        yield "what", finding.detail
    if finding.tensor:
        yield "tensor", _tensors(finding)
    labels, places = {**_LABELS, **wording.labels}, finding.places
    for role, label in labels.items():
        if role in places:
            for number, text in enumerate(_place(places[role])):
                yield "" if number else label, text
        elif role in wording.always:
            yield label, "at a line that could not be seen"
    if finding.raised:
        message = (finding.error or "").partition(" Hint:")[0]
        yield "torch", "raised: " + clipped(message, 300)
    else:
        yield "torch", wording.silence
    yield "fix", finding.fix
    if finding.lesson:
        yield "lesson", f"gradmatrix show {finding.lesson}"


def _note(note: Finding) -> str:
    heading = ", ".join(filter(None, [_where(note.at) if note.at else "", _tensors(note)]))
    return f"{heading}: {note.detail}" if heading else note.detail


def _checked(diagnosis: Diagnosis) -> str:
    wordings = (check.wording for check in diagnosis.checks if check.state is State.RAN)
    ran = [wording.checked for wording in wordings if wording.checked]
    if diagnosis.verified:
        whose = "" if diagnosis.every_call else " of your custom Functions"
        ran.append(f"{counted(diagnosis.verified, 'derivative')}{whose} against finite differences")
    more = "" if diagnosis.every_call else " --verify checks every call against finite differences."
    return f"Checked: {'; '.join(ran) or 'nothing'}.{more}"


def render(diagnosis: Diagnosis, clean: Clean) -> list[str]:
    lines, wordings = [], {check.kind: check.wording for check in diagnosis.checks}
    for number, finding in enumerate(diagnosis.findings, 1):
        wording = wordings[finding.kind]
        times = f" ({finding.count} {wording.unit})" if finding.count > 1 else ""
        lines.append(f"{number}. {wording.title}{times}")
        for label, text in _rows(finding, wording):
            lines += _row(label, clean(text))
        lines.append("")
    limits = {
        "Notes, on what may be deliberate:": tuple(map(_note, diagnosis.notes)),
        "Not watched:": diagnosis.unwatched,
        "Not checked:": tuple(grouped(diagnosis.unchecked)),
    }
    for heading, notes in limits.items():
        lines += [heading] if notes else []
        for note in notes:
            lines += textwrap.wrap(clean(note), _WIDTH, initial_indent="- ", subsequent_indent="  ")
        lines += [""] if notes else []
    if diagnosis.backwards and not diagnosis.findings:
        lines += textwrap.wrap(_checked(diagnosis), _WIDTH)
    return lines


def counted(number: int, noun: str) -> str:
    return f"{number or 'no'} {noun}{'' if number == 1 else 's'}"
