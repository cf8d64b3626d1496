"""What `explain` says, for a terminal and as JSON."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import click

from gradmatrix.report import lesson
from gradmatrix.report.evidence import counted, plain
from gradmatrix.report.legend import WHOSE
from gradmatrix.report.terminal import bold, field, wrap
from gradmatrix.search.index import Operator
from gradmatrix.search.ranking import Answer, Match, leading
from gradmatrix.verdict import Kind

_IN_FULL, _IN_BRIEF, _OF_HISTORY = 3, 4, 3
NO_MATCH = (
    "no match: this is none of the messages that the cases give, names no operator of the sweep, "
    "and does not read as trouble with training. Paste the whole traceback, down to its last "
    'line, or say what you see, as in "the loss is NaN after a few steps". '
    "`gradmatrix diagnose SCRIPT` looks for the cause in your own script."
)
_GENERIC = (
    "This message can also have a cause that has nothing to do with gradients, and only causes "
    "that concern gradients are listed here. Check the line that raised it first, or paste the "
    "whole traceback."
)


def _record(match: Match, every: Sequence[str]) -> dict[str, object]:
    cause = match.cause
    return {
        "case": cause.case,
        "title": cause.title,
        "kind": cause.kind,
        "cause": cause.family,
        "score": round(match.score, 2),
        "message": match.messages[0].text if match.messages else None,
        "releases": [every[n] for n in sorted({n for m in match.messages for n in m.releases})],
        "evidence": match.evidence,
        "tell": cause.tell,
        "why": cause.why,
        "status": cause.status,
        "broken": cause.broken,
        "fixes": cause.fixes,
        "tempting": cause.tempting,
        "lesson": lesson.address(cause.case),
    }


def _question(answer: Answer) -> str | None:
    """What tells the first causes apart."""
    tells = [match.cause.tell for match in leading(answer.matches)]
    listed = " ".join(f"({n}) {tell}" for n, tell in enumerate(tells, 1))
    return f"Which of these is true of your code? {listed}" if tells[1:] else None


def fields(answer: Answer, releases: Sequence[str]) -> dict[str, object]:
    names = ("check", "measured", "status")
    return {
        "matches": [_record(match, releases) for match in answer.matches],
        "by_words": answer.by_words,
        "generic": answer.generic,
        "operators": [
            {
                "operator": each.operator,
                "releases": each.releases,
                "history": [dict(zip(names, row, strict=True)) for row in each.history],
            }
            for each in answer.operators
        ],
        "question": _question(answer),
        "next": answer.command,
        "experiment": answer.experiment or None,
    }


def _in_full(match: Match, by_words: bool, why: bool) -> Iterator[str]:
    cause = match.cause
    if match.evidence:
        yield from field("Clues", ", ".join(f'"{plain(text, 70)}"' for text in match.evidence))
    if not (match.messages or by_words):
        yield from field("Note", "Found by a clue: it was not measured with your message.")
    elif match.messages and not any(message.of_broken for message in match.messages):
        names = ", ".join(match.messages[0].variants)
        yield from field("Note", f"Your message comes from {names}, not from the original failure.")
    if why:
        yield from field("Why", cause.why.split("\n\n")[0])
    yield from field("Measured", f"{cause.status}. It is {WHOSE[Kind(cause.kind)]}.")
    for fix in cause.fixes:
        needs = f"; needs {', '.join(fix.needs)}" if fix.needs else ""
        yield from field("Fix", f"{fix.summary} (right on {fix.measured}{needs})")
    for trap in cause.tempting:
        yield from field("Not a fix", f"{trap.summary} ({trap.measured})")
    yield from field("Lesson", lesson.address(cause.case)["command"])


def _causes(answer: Answer, everything: bool) -> Iterator[str]:
    matches = answer.matches
    different = len({match.cause.family for match in matches})
    if messages := next((match.messages for match in matches if match.messages), None):
        yield from wrap(f"Recognised: {plain(messages[0].sentence, 200)}")
    if answer.generic:
        yield from wrap(_GENERIC, hang=0)
    if different > 1:
        fit = "fit your words" if answer.by_words else "fit"
        yield from wrap(
            f'{different} causes {fit}, likeliest first. Which "Yours if" is true of your code?'
        )
    in_full = len(matches) if everything else min(_IN_FULL, different)
    shown = len(matches) if everything else min(_IN_FULL + _IN_BRIEF, different)
    for number, match in enumerate(matches[:shown], 1):
        yield ""
        yield from bold(f"{number}. {match.cause.case}: {match.cause.title}", hang=3)
        yield from field("Yours if", match.cause.tell)
        if number <= in_full:
            yield from _in_full(match, answer.by_words, why=everything or number == 1)
    if rest := matches[shown:]:
        yield ""
        yield from wrap(f"Also, with --all: {', '.join(match.cause.case for match in rest)}")


def _history(operator: Operator) -> Iterator[str]:
    yield click.style(f"{operator.operator}, in the sweep", bold=True)
    if not operator.history:
        yield from wrap(f"No probe failed on {operator.releases}, and no gradient changed.", 2)
        return
    for check, measured, status in operator.history[:_OF_HISTORY]:
        yield from wrap(f"{check}: {measured}" + (f" ({status})" if status else ""), 2)
    more = len(operator.history) - _OF_HISTORY
    yield f"  {counted(more, 'more check')}, and the calls:" if more > 0 else "  The calls:"
    yield f"  gradmatrix sweep --published {operator.operator}"


def lines(answer: Answer, everything: bool) -> Iterator[str]:
    if not (answer.matches or answer.operators):
        yield from wrap(NO_MATCH, hang=0)
        return
    if answer.matches:
        yield from (*_causes(answer, everything), "")
    for operator in answer.operators:
        yield from (*_history(operator), "")
    if answer.experiment:
        yield from ("To settle it by an experiment, run:", f"  {answer.experiment}")
    yield "To find the guilty line in your own script, run:"
    yield f"  {answer.command}"
