"""The cases that change in an upgrade, as rows and as JSON."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from gradmatrix.corpus.case import Case, role
from gradmatrix.report import evidence, lesson, ranking, remedies
from gradmatrix.report.terminal import Detail
from gradmatrix.results.changes import Change, Group
from gradmatrix.tools.upgrade.review import Reach, Review
from gradmatrix.tools.upgrade.rows import Row, Section, Story, catalogue, listing
from gradmatrix.verdict import FAILING, WRONG, Verdict


def _entries(review: Review) -> list[list[Change]]:
    def rank(change: Change) -> tuple[bool, int, int]:
        common = review.cases[change.case].hints.common
        return role(change.variant) != "broken", ranking.place(change.case), -common

    return catalogue.entries(review, review.comparison.changes, rank)


def _proof(change: Change) -> Iterator[Detail]:
    """What the variant gives on each side where it is not plainly right."""
    for cell in (change.old, change.new):
        lines = evidence.lines(cell, limit=110)
        numbers = [line for line in lines if ": got " in line and cell.verdict in WRONG]
        warning = cell is change.new and change.group is Group.NEW_WARNING
        if lines:
            said = lines[0] if warning or not numbers else numbers[0]
            yield Detail(f"On {cell.torch}", said, is_evidence=True)


def fixes(review: Review, case: Case) -> list[str]:
    found = []
    for fix in remedies.fixes(case, remedies.rows_of(case, [review.new])):
        needs = (f" ({cell.reason})" for cell in fix.cells({Verdict.NOT_APPLICABLE}))
        found.append((fix.summary or fix.variant) + "".join(needs))
    return found


def _traps(review: Review, case: Case) -> list[str]:
    return [
        f"{trap.summary or trap.variant} ({cell.verdict} on {cell.torch})"
        for trap in remedies.traps(case, remedies.rows_of(case, [review.new]))
        for cell in trap.cells(FAILING)
    ]


def _details(review: Review, first: Change) -> Iterator[Detail]:
    case = review.cases[first.case]
    if first.variant != "broken" and case.variants.get(first.variant):
        yield Detail("Variant", case.variants[first.variant], is_evidence=True)
    yield from _proof(first)
    yield from (Detail("Fix", fix) for fix in fixes(review, case))
    yield from (Detail("Not a fix", trap) for trap in _traps(review, case))
    if case.topic:
        yield Detail("Lesson", lesson.address(case.id)["command"], is_command=True)


def _row(review: Review, changes: list[Change]) -> Row:
    first, case = changes[0], review.cases[changes[0].case]
    stories = [
        Story(each.variant, f"{each.variant}: {catalogue.story(review, each)}", review.blocks(each))
        for each in changes
    ]
    brief, details = catalogue.story(review, first), list(_details(review, first))
    return Row(case.id, brief, review.places(first), first.group, stories, details, case.title)


def sections(review: Review, hidden_too: bool, in_full: bool) -> Iterator[Section]:
    """The sections on changed cases. `hidden_too` adds the cases of which no use was found."""
    for (reach, group), entries in catalogue.by_section(review, _entries(review), hidden_too):
        rows, aside = [_row(review, changes) for changes in entries], reach is not Reach.ALL
        full, listed = ((), rows) if aside and not in_full else (rows, ())
        part = catalogue.SECTIONS[reach] if review.scan else ""
        yield Section(part, catalogue.HEADINGS[group], full, listed, is_aside=aside)


def standing(review: Review, most: int | None) -> Iterator[Section]:
    """Failures that are no measured change, but that the project may meet on the new side."""
    comparison, found = review.comparison, {}
    listed = {change.case for change in comparison.changes}
    for pair in (*comparison.failing_on_both, *comparison.not_compared):
        places = review.scan.hits.get(pair.case) if review.scan else None
        old, new = pair.verdicts
        fails = new in FAILING and role(pair.variant) == "broken"
        if places and fails and pair.case not in listed and pair.case not in found:
            state = f"{new} on {'both' if old is new else review.new.torch}"
            found[pair.case] = Row(pair.case, state, places)
    rows = sorted(found.values(), key=lambda r: (-review.cases[r.name].hints.common, len(r.places)))
    yield from listing("Not a measured change, but it fails and may apply", rows, most)


def _fields(review: Review, change: Change) -> dict[str, Any]:
    case = review.cases[change.case]
    return {
        "case": change.case,
        "variant": change.variant,
        **catalogue.story_fields(review, change),
        **catalogue.section_fields(review, change),
        "title": case.title,
        "fixes": fixes(review, case),
        "tempting": _traps(review, case),
        "lesson": lesson.address(case.id) if case.topic else None,
    }


def fields(review: Review) -> list[dict[str, Any]]:
    return [_fields(review, change) for changes in _entries(review) for change in changes]
