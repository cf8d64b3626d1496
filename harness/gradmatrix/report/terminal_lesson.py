"""A lesson in 80 columns, under the same headings as its page."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable, Iterator

import click

from gradmatrix.report import evidence, lesson, terminal
from gradmatrix.report.code import Line
from gradmatrix.report.evidence import plain
from gradmatrix.report.lesson import Attempt, Lesson, Story
from gradmatrix.report.terminal import WIDTH, wrap

_COLOURS = {"+": "green", "-": "red", ">": "yellow"}


def _heading(text: str) -> list[str]:
    return ["", click.style(text, bold=True), "-" * len(text)]


def _code(lines: Iterable[Line]) -> Iterator[str]:
    for line in lines:
        sign = ">" if line.guilty and line.sign == " " else line.sign
        text = evidence.visible(line.text.expandtabs())
        first = f"{sign} {line.number or '':>3} "
        hang = f"{sign}     " + " " * min(len(text) - len(text.lstrip()) + 8, WIDTH // 2)
        parts = textwrap.wrap(
            text, WIDTH, initial_indent=first, subsequent_indent=hang, break_on_hyphens=False
        )
        yield from (click.style(part, fg=_COLOURS.get(sign)) for part in parts or [""])


def _story(story: Story, named: bool) -> Iterator[str]:
    cell = story.cell
    who = f"{cell.variant} on" if named else "On"
    device = "" if cell.device == "cpu" else f" [{cell.device}]"
    yield from wrap(plain(f"{who} {story.releases}{device}, {cell.verdict}:"))
    for line in evidence.lines(cell, limit=400):
        yield from wrap(line, 2)


def _attempts(attempts: list[Attempt], otherwise: str) -> Iterator[str]:
    if not attempts:
        yield otherwise
    for attempt in attempts:
        if attempt is not attempts[0]:
            yield ""
        yield from wrap(plain(f"{attempt.variant}: {attempt.summary}".rstrip(": ")))
        yield from _code(attempt.diff)
        if attempt.needs:
            yield from wrap(plain(f"Needs {', '.join(attempt.needs)}."))
        for row in attempt.rows:
            yield from wrap(f"Measured on {row.device}: {row.text}.")
        for story in attempt.stories:
            yield from _story(story, named=False)
        for cost in attempt.costs:
            yield from wrap(f"Cost: {cost}")


def render(content: Lesson) -> Iterator[str]:
    case = content.case
    yield from terminal.bold(f"{case.id}: {case.title}")
    yield f"Topic: {case.topic}. Kind: {case.rules.kind.value}."
    yield from _heading("The symptom")
    for story in content.symptoms:
        yield from _story(story, named=True)
    if not content.symptoms:
        yield lesson.NO_SYMPTOM
    yield from _heading("The broken code")
    yield from _code(content.broken)
    if content.packages:
        yield from wrap(plain(f"With {', '.join(content.packages)}."))
    yield from _heading("Why")
    for n, paragraph in enumerate(content.paragraphs):
        if n:
            yield ""
        yield from wrap(plain(paragraph), hang=0)
    yield from _heading("What each release does")
    yield from terminal.rows(content.rows)
    yield from _heading("Tempting fixes")
    yield from _attempts(content.tempting, lesson.NO_TEMPTING)
    yield from _heading("The fixes")
    yield from _attempts(content.fixes, lesson.NO_FIX)
    yield from _heading("Sources")
    # An address that is wrapped can no longer be followed.
    yield from map(plain, case.settings.sources or [lesson.NO_SOURCE])
