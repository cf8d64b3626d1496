"""A review for a terminal, a pull request, a program and a CI server."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any
from xml.etree.ElementTree import Element, SubElement, tostring

import click

from gradmatrix.report import lesson, markdown
from gradmatrix.report.evidence import plain
from gradmatrix.report.junit import add_totals
from gradmatrix.report.terminal import field, wrap
from gradmatrix.results.changes import REGRESSIONS, Change, Pair
from gradmatrix.runner.scripts import encodable
from gradmatrix.scan.project import Place
from gradmatrix.tools.upgrade import call_formats, headline, operator_formats
from gradmatrix.tools.upgrade import review as said
from gradmatrix.tools.upgrade.review import HEADINGS, SECTIONS, Entry, Reach, Review

_MOST_PLACES, _MOST_LISTED = 3, 10


def _bold(text: str, indent: int = 0) -> list[str]:
    return [click.style(line, bold=True) for line in wrap(plain(text), indent)]


def _places(places: Sequence[Place], most: int | None) -> Iterator[str]:
    for place in places[:most]:
        # Never wrapped, so that it can be clicked or copied.
        yield f"    {plain(str(place))}"
        yield f"        {plain(place.source, 66)}"
    if most and len(places) > most:
        yield f"    and {len(places) - most} more (--all lists them)"


def _in_full(review: Review, entry: Entry, everything: bool) -> Iterator[str]:
    case = entry.case
    yield ""
    yield from wrap(plain(f"{case.id}: {case.title}".rstrip(": ")), 2)
    for change in entry.changes:
        yield from wrap(plain(f"{change.variant}: {said.story(review, change)}"), 4)
    if (first := entry.changes[0].variant) != "broken" and case.variants.get(first):
        yield from field("Variant", case.variants[first], 4)
    yield from _places(entry.places, None if everything else _MOST_PLACES)
    for release, line in said.proof(entry):
        yield from field(f"On {release}", line, 4)
    for fix in said.fixes(review, case):
        yield from field("Fix", fix, 4)
    for trap in said.traps(review, case):
        yield from field("Not a fix", trap, 4)
    if case.topic:
        yield from field("Lesson", lesson.address(case.id)["command"], 4)


def _briefly(name: str, state: str, places: Sequence[Place]) -> Iterator[str]:
    yield from wrap(plain(f"{name}: {state}"), 2, 4)
    if places:
        yield f"      {plain(str(places[0]))}"


def _remainder(review: Review, everything: bool) -> Iterator[str]:
    most = None if everything else _MOST_LISTED
    if standing := said.standing(review):
        yield ""
        yield from _bold("== Not a measured change, but it fails and may apply ==")
        for case, state, places in standing[:most]:
            yield from _briefly(case.id, state, places)
        if most and len(standing) > most:
            yield f"  and {len(standing) - most} more (--all lists them)"
    if review.scan and (unreadable := review.scan.unreadable):
        yield ""
        yield from _bold("== Not scanned ==")
        for each in unreadable[:most]:
            yield from wrap(plain(f"{each.file}: {each.reason}", 400), 2)
        if most and len(unreadable) > most:
            yield f"  and {len(unreadable) - most} more (--all lists them)"
    if everything and (review.comparison.not_compared or review.operators.not_compared):
        yield ""
        yield from _bold("== Could not be compared ==")
        for pair in review.comparison.not_compared:
            yield from _briefly(f"{pair.case}.{pair.variant}", said.why_not(pair), ())
        for operator, reason in review.operators.not_compared.items():
            yield from _briefly(operator, reason, ())


def terminal(review: Review, everything: bool) -> Iterator[str]:
    yield from _bold(review.title)
    yield from answer(review)
    yield from call_formats.terminal(review, everything)
    for reach, groups in said.sections(review, everything):
        if review.scan:
            yield ""
            yield from _bold(f"== {SECTIONS[reach]} ==")
        for group, entries in groups:
            yield ""
            yield from _bold(HEADINGS[group])
            for entry in entries:
                if reach is Reach.ALL or everything:
                    yield from _in_full(review, entry, everything)
                else:
                    story = said.story(review, entry.changes[0])
                    yield from _briefly(entry.case.id, story, entry.places)
    yield from operator_formats.terminal(review, everything)
    yield from _remainder(review, everything)
    yield ""
    yield from summary(review, everything)


def answer(review: Review) -> Iterator[str]:
    for line in headline.lines(review):
        indent = 2 * line.startswith(" ")
        yield from wrap(plain(line.strip(), 1500), indent)


def summary(review: Review, everything: bool = False) -> Iterator[str]:
    for line in (said.origin(review), *said.totals(review, everything), said.conclusion(review)):
        yield from wrap(plain(line, 600), hang=0)


def _spans(text: str) -> list[tuple[str, bool]]:
    """Words and `code`, which the template escapes alike. Escaping trims, so spaces stand apart."""
    parts = re.split(r"( ?)`([^`]+)`( ?)", plain(text, 1500))
    return [(part, n % 4 == 2) for n, part in enumerate(parts) if part]


def pull_request(review: Review) -> str:
    return markdown.fill(
        "upgrade.md.jinja",
        review=review,
        said=said,
        swept=operator_formats,
        called=call_formats,
        headline=headline,
        spans=_spans,
        plain=plain,
        most=_MOST_PLACES,
        most_listed=_MOST_LISTED,
    )


def _change(review: Review, entry: Entry, change: Change) -> dict[str, Any]:
    moved = change.old.torch != change.new.torch and change.old.device == change.new.device
    return {
        "case": change.case,
        "variant": change.variant,
        "old": change.old.verdict,
        "new": change.new.verdict,
        "group": change.group,
        "regression": change.group in REGRESSIONS,
        "accepted": review.is_accepted(change),
        "blocks": review.blocks(change),
        "release": said.release_of(change.steps[-1]) if moved else None,
        "steps": [{"torch": cell.torch, "verdict": cell.verdict} for _, cell in change.steps],
        "title": entry.case.title,
        "fixes": said.fixes(review, entry.case),
        "tempting": said.traps(review, entry.case),
        "lesson": lesson.address(entry.case.id) if entry.case.topic else None,
        "may_apply": entry.reach is Reach.ALL if review.scan else None,
        "places": entry.places,
    }


def _pair(review: Review, pair: Pair) -> dict[str, Any]:
    return {
        "case": pair.case,
        "variant": pair.variant,
        "old": pair.old and pair.old.verdict,
        "new": pair.new and pair.new.verdict,
        "places": review.scan.hits.get(pair.case, []) if review.scan else [],
    }


def fields(review: Review) -> dict[str, Any]:
    comparison, scan = review.comparison, review.scan
    return {
        "old": {"torch": review.old.torch, "device": review.devices[0]},
        "new": {"torch": review.new.torch, "device": review.devices[1]},
        "measured": review.measured,
        "changes": [_change(review, e, c) for e in said.entries(review) for c in e.changes],
        "operators": operator_formats.fields(review),
        "operators_compared": review.operators.compared,
        "operators_not_compared": review.operators.not_compared,
        "failing_on_both": [_pair(review, pair) for pair in comparison.failing_on_both],
        "not_compared": [
            _pair(review, pair) | {"reason": said.why_not(pair)} for pair in comparison.not_compared
        ],
        "unchanged": len(comparison.unchanged),
        "project": scan and {"files": scan.files, "unreadable": list(map(asdict, scan.unreadable))},
        "of_machine": [
            {"name": each.name, "published": each.verdicts[0], "here": each.verdicts[1]}
            for each in review.of_machine
        ],
        "unchecked": encodable(list(map(str, review.unchecked))),
        "answer": [line.strip() for line in headline.lines(review)],
        **call_formats.fields(review),
    }


def _tests(review: Review) -> Iterator[tuple[str, str, str | None, str, list[str]]]:
    """Case, variant, the tag of the outcome if it is no pass, its message, and details."""
    tag: str | None
    yield from call_formats.tests(review)
    for n, part in enumerate(review.unchecked, 1):
        tag = "skipped" if review.gate.allow_unchecked else "error"
        yield "unchecked", f"{n} {part.where}".strip(), tag, part.what, []
    for entry in said.entries(review):
        details = [f"may apply: {place}" for place in entry.places if entry.reach is Reach.ALL]
        details += [f"fix: {fix}" for fix in said.fixes(review, entry.case)]
        for change in entry.changes:
            message = f"{change.group}: {said.story(review, change)}"
            tag = "failure" if review.blocks(change) else None
            yield change.case, change.variant, tag, message, details
    yield from operator_formats.tests(review)
    comparison, faulty = review.comparison, review.faulty
    for pair in comparison.not_compared:
        tag = "error" if pair.old in faulty or pair.new in faulty else "skipped"
        yield pair.case, pair.variant, tag, said.why_not(pair), []
    for pair in (*comparison.failing_on_both, *comparison.unchanged):
        yield pair.case, pair.variant, None, f"{pair.new and pair.new.verdict} on both sides", []


def junit(review: Review) -> bytes:
    root = Element("testsuites", name="gradmatrix upgrade")
    suite = SubElement(root, "testsuite", name=review.title)
    for case, variant, tag, message, details in _tests(review):
        test = SubElement(suite, "testcase", classname=plain(case), name=plain(variant))
        outcome = (
            SubElement(test, tag, message=plain(message)) if tag else SubElement(test, "system-out")
        )
        outcome.text = "\n".join(map(plain, [message, *details]))
    add_totals(suite)
    return tostring(root, encoding="utf-8", xml_declaration=True) + b"\n"
