"""The pages of the site: the matrix, a lesson, and the course."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from gradmatrix.corpus.case import Case
from gradmatrix.observation import Raised, Warned
from gradmatrix.report import (
    code,
    drawing,
    evidence,
    headlines,
    html,
    lesson,
    models,
    reproducer,
    table,
)
from gradmatrix.report.defects import RULES, Defect, live, ranked
from gradmatrix.report.legend import LEGEND, WHOSE
from gradmatrix.report.lesson import Lesson
from gradmatrix.report.table import Block
from gradmatrix.results import Cell, Sheet
from gradmatrix.results.graphs import Graph

_MOST_TENSORS = 6
_MOST_WARNINGS = 4
_LONGEST = 2100


def _details(cell: Cell) -> dict[str, object]:
    """What the page shows when a cell is opened."""
    seen = cell.observation
    exception = evidence.exception_of(cell)
    events: list[Warned | Raised] = [*cell.warnings[:_MOST_WARNINGS], *filter(None, [exception])]
    tensors = sorted(seen.tensors, key=lambda tensor: tensor.right)
    found = {
        "verdict": cell.verdict,
        "reason": evidence.plain(cell.reason, _LONGEST),
        "events": [
            {
                "kind": "Exception" if event is exception else "Warning",
                "text": evidence.plain(event.text, _LONGEST),
                "where": evidence.where(event),
                "source": evidence.plain(event.source or "", 300),
            }
            for event in events
        ],
        "tensors": [
            [evidence.plain(tensor.name, 200), *evidence.sides(tensor), tensor.right]
            for tensor in tensors[:_MOST_TENSORS]
        ],
        "more": max(0, len(tensors) - _MOST_TENSORS),
        "graphs": seen.live_graphs[:50],
        "output": evidence.plain(seen.output, _LONGEST),
    }
    return {key: value for key, value in found.items() if value}


def _matrix(
    blocks: Sequence[Block],
    releases: list[str],
    cases: Mapping[str, Case],
    taught: Collection[str],
    defects: Sequence[Defect],
) -> dict[str, object]:
    """Cells are positions in one list of evidence, most of which repeats across releases."""
    positions: dict[Cell, int] = {}

    def position(cell: Cell) -> int:
        nameless = replace(cell, case="", variant="", torch="", device="")
        return positions.setdefault(nameless, len(positions))

    places = {block.case: n for n, defect in enumerate(defects) for block in defect.blocks}
    listed = []
    for block in blocks:
        case, rows = cases.get(block.case), []
        for row in block.rows:
            cells = {cell.torch: position(cell) for cell in row.cells}
            summary = evidence.plain(case.variants.get(row.variant, "") if case else "", 300)
            rows.append([row.variant, row.device, summary, [cells.get(r, -1) for r in releases]])
        listed.append(
            {
                "id": block.case,
                "name": evidence.plain(block.case),
                "title": evidence.plain(block.record.title, 300),
                "topic": evidence.plain(block.record.topic),
                "kind": block.record.kind,
                "apis": case.hints.apis if case else (),
                "lesson": block.case in taught,
                "place": places.get(block.case, len(places)),
                "rows": rows,
            }
        )
    return {
        "releases": releases,
        "labels": list(table.labels(releases).values()),
        "legend": {verdict.value: key._asdict() for verdict, key in LEGEND.items()},
        "whose": {kind.value: text for kind, text in WHOSE.items()},
        "evidence": [_details(cell) for cell in positions],
        "cases": listed,
    }


def index(
    sheets: Sequence[Sheet],
    blocks: Sequence[Block],
    cases: Mapping[str, Case],
    taught: Collection[str],
    defects: Sequence[Defect] | None = None,
) -> str:
    """`taught` are the cases with lessons beside the page. The published page has `defects`."""
    releases = table.releases(sheets)
    newest = table.newest(sheets)
    ordered = ranked(blocks, cases, []) if defects is None else defects
    return html.fill(
        "index.html.jinja",
        data=_matrix(blocks, releases, cases, taught, ordered),
        headlines=headlines.build(blocks, newest, cases, ordered) if newest else [],
        verdicts={span.verdict for block in blocks for row in block.rows for span in row.spans},
        cuda=table.ran_on_cuda(sheets),
        tally=table.tally(sheets),
        taught=taught,
        live=live(defects or [], newest or ""),
        kinds=models.KINDS,
        published=defects is not None,
    )


def defects_page(defects: Sequence[Defect], releases: Sequence[str]) -> str:
    return html.fill(
        "defects.html.jinja",
        defects=defects,
        live=live(defects, releases[-1]),
        releases=releases,
        kinds=models.KINDS,
        modes=list(dict.fromkeys(way.mode for each in defects for way in each.ways)),
        rules=RULES,
        published=True,
    )


def lesson_page(content: Lesson, graph: Graph | None = None, published: bool = False) -> str:
    return html.fill(
        "lesson.html.jinja",
        lesson=content,
        case=content.case,
        words=lesson,
        whose=WHOSE[content.case.rules.kind],
        listing=code.listing,
        script=partial(reproducer.for_page, content.case, content.rows),
        reference=code.listing(content.case, "expected"),
        graph=graph,
        drawing=graph and drawing.draw(graph.trace),
        published=published,
    )


def course(lessons: Mapping[str, Lesson]) -> str:
    def cell(case: str, variant: str, release: str) -> Cell:
        """`release` is a minor such as 1.4, or `latest`."""
        (row,) = (r for r in lessons[case].rows if (r.variant, r.device) == (variant, "cpu"))
        short = {**table.labels([cell.torch for cell in row.cells]), row.cells[-1].torch: "latest"}
        return next(cell for cell in row.cells if short[cell.torch] == release)

    return html.fill("course.html.jinja", lessons=lessons, cell=cell, code=code, published=True)
