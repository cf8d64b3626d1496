"""A review for a terminal, a pull request, a program and a CI server."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import asdict
from itertools import groupby
from typing import Any

import click

from gradmatrix.report import junit as junit_report
from gradmatrix.report import markdown
from gradmatrix.report.evidence import plain
from gradmatrix.report.junit import Test
from gradmatrix.report.terminal import wrap
from gradmatrix.results.changes import Pair
from gradmatrix.runner.scripts import encodable
from gradmatrix.tools.upgrade import headline, totals
from gradmatrix.tools.upgrade.review import Review
from gradmatrix.tools.upgrade.rows import Row, Section, calls, cases, listing, operators

_MOST_PLACES, _MOST_LISTED = 3, 10


def _sections(review: Review, everything: bool, hidden_too: bool = False) -> Iterator[Section]:
    """All sections of the answer. `hidden_too` also lists, in brief, cases with no use found."""
    most = None if everything else _MOST_LISTED
    yield from calls.sections(review, most)
    yield from cases.sections(review, everything or hidden_too, everything)
    yield from operators.sections(review, everything)
    yield from cases.standing(review, most)
    unread = review.scan.unreadable if review.scan else ()
    yield from listing("Not scanned", [Row(e.file, plain(e.reason, 400)) for e in unread], most)
    if everything:
        pairs = review.comparison.not_compared
        notes = [(f"{pair.case}.{pair.variant}", totals.why_not(pair)) for pair in pairs]
        notes += review.operators.not_compared.items()
        rows = [Row(name, plain(why, 400)) for name, why in notes]
        yield from listing("Could not be compared", rows, most)


def _parts(sections: Iterable[Section]) -> list[tuple[str, list[Section]]]:
    return [(part, list(run)) for part, run in groupby(sections, lambda section: section.part)]


def _bold(text: str) -> list[str]:
    return [click.style(line, bold=True) for line in wrap(plain(text))]


def _in_full(row: Row, most: int | None) -> Iterator[str]:
    yield ""
    yield from wrap(plain(f"{row.name}: {row.title}".rstrip(": ")), 2)
    yield from (line for story in row.stories for line in wrap(plain(story.text, 700), 4))
    for place in row.places[:most]:
        # Never wrapped, so that it can be clicked or copied.
        yield f"    {plain(str(place))}"
        yield f"        {plain(place.source, 66)}"
    if left := len(row.places[most:] if most else ()):
        yield f"    and {left} more (--all lists them)"
    yield from (line for detail in row.details for line in detail.lines(4))


def terminal(review: Review, everything: bool) -> Iterator[str]:
    yield from _bold(review.title)
    yield from answer(review)
    for part, sections in _parts(_sections(review, everything)):
        yield from ["", *_bold(f"== {part} ==")] if part else []
        for section in sections:
            yield from ["", *_bold(section.heading)] if section.heading else []
            for row in section.in_full:
                yield from _in_full(row, None if everything else _MOST_PLACES)
            if section.in_full and section.listed:
                yield ""
            for row in section.listed:
                yield from wrap(plain(f"{row.name}: {row.brief}", 1500), 2, 4)
                yield from (f"      {plain(str(place))}" for place in row.places[:1])
            if section.left_out:
                yield f"  {section.left_out} not shown (--all lists them)"
    yield ""
    yield from summary(review, everything)


def answer(review: Review) -> Iterator[str]:
    for line in headline.lines(review):
        indent = 2 if line.startswith(" ") else 0
        yield from wrap(plain(line.strip(), 1500), indent)


def summary(review: Review, everything: bool = False) -> Iterator[str]:
    for line in (*totals.lines(review, everything), totals.conclusion(review)):
        yield from wrap(plain(line, 600), hang=0)


def pull_request(review: Review) -> str:
    return markdown.fill(
        "upgrade.md.jinja",
        title=review.title,
        headline=headline.lines(review),
        conclusion=totals.conclusion(review),
        parts=_parts(_sections(review, everything=False, hidden_too=not review.script)),
        totals=totals.lines(review),
        prose=markdown.with_code,
        plain=plain,
        most=_MOST_PLACES,
    )


def _pair(review: Review, pair: Pair) -> dict[str, Any]:
    return {
        "case": pair.case,
        "variant": pair.variant,
        "old": pair.verdicts[0],
        "new": pair.verdicts[1],
        "places": review.scan.hits.get(pair.case, []) if review.scan else [],
    }


def fields(review: Review) -> dict[str, Any]:
    comparison, scan = review.comparison, review.scan
    return {
        "old": {"torch": review.old.torch, "device": review.devices[0]},
        "new": {"torch": review.new.torch, "device": review.devices[1]},
        "measured": review.measured,
        "changes": cases.fields(review),
        "operators": operators.fields(review),
        "operators_compared": review.operators.compared,
        "modes": {m: "compared" if n else "not-run" for m, n in review.operators.modes.items()},
        "operators_not_compared": review.operators.not_compared,
        "failing_on_both": [_pair(review, pair) for pair in comparison.failing_on_both],
        "not_compared": [
            _pair(review, pair) | {"reason": totals.why_not(pair)}
            for pair in comparison.not_compared
        ],
        "unchanged": len(comparison.unchanged),
        "project": scan and {"files": scan.files, "unreadable": list(map(asdict, scan.unreadable))},
        "of_machine": [
            {"name": each.name, "published": each.verdicts[0], "here": each.verdicts[1]}
            for each in review.of_machine
        ],
        "unchecked": encodable(list(map(str, review.unchecked))),
        "answer": [line.strip() for line in headline.lines(review)],
        **calls.fields(review),
    }


def _tests(review: Review) -> Iterator[Test]:
    for row in (row for section in _sections(review, everything=True) for row in section.in_full):
        details = [*map(str, row.places), *(f"{each.label}: {each.text}" for each in row.details)]
        for name, text, blocks in row.stories:
            yield Test(
                row.name, name, "failure" if blocks else None, f"{row.group}: {text}", details
            )
    yield from calls.other_tests(review)
    for n, part in enumerate(review.unchecked, 1):
        tag = "skipped" if review.gate.allow_unchecked else "error"
        yield Test("unchecked", f"{n} {part.where}".strip(), tag, part.what)
    comparison, faulty = review.comparison, review.faulty
    for pair in comparison.not_compared:
        tag = "error" if pair.old in faulty or pair.new in faulty else "skipped"
        yield Test(pair.case, pair.variant, tag, totals.why_not(pair))
    for pair in (*comparison.failing_on_both, *comparison.unchanged):
        yield Test(pair.case, pair.variant, None, f"{pair.verdicts[1]} on both sides")


def junit(review: Review) -> bytes:
    return junit_report.document("gradmatrix upgrade", [(review.title, _tests(review))])
