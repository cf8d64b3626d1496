"""Which fixes of a case hold, and which tempting ones do not, as measured."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradmatrix.corpus.case import Case, role
from gradmatrix.report import table
from gradmatrix.results import Sheet
from gradmatrix.verdict import FAILING, RIGHT, UNMEASURED


@dataclass(frozen=True)
class Remedy:
    variant: str
    summary: str
    needs: tuple[str, ...]
    measured: str
    """A fix's releases, such as `1.8-2.16`. For any other variant, its verdicts on them."""


@dataclass(frozen=True)
class Advice:
    broken: list[Remedy]
    fixes: list[Remedy]
    tempting: list[Remedy]
    """Only those that failed on one of the releases."""


def _remedies(case: Case, sheets: Sequence[Sheet]) -> Iterator[Remedy]:
    narrowed = [
        Sheet(s.format, s.torch, s.device, None, s.cases, [c for c in s.cells if c.case == case.id])
        for s in sheets
        if s.device == sheets[0].device
    ]
    every = table.releases(narrowed)
    short = table.labels(every)
    for row in (row for block in table.blocks(narrowed) for row in block.rows):
        spans = [span for span in row.spans if span.verdict not in UNMEASURED]
        if role(row.variant) == "fixed":
            right = (cell.torch for span in spans if span.verdict in RIGHT for cell in span.cells)
            measured = table.stretches(right, every, short)
        elif role(row.variant) == "broken" or any(span.verdict in FAILING for span in spans):
            measured = ", ".join(map(str, spans))
        else:
            continue
        if measured and row.variant in case.variants:
            needs = (*case.settings.needs_of(row.variant), *case.settings.packages_of(row.variant))
            yield Remedy(row.variant, case.variants[row.variant], needs, measured)


def of(case: Case, sheets: Sequence[Sheet]) -> Advice:
    """On the device of the first sheet."""
    found = list(_remedies(case, sheets))
    broken, fixes, tempting = (
        [remedy for remedy in found if role(remedy.variant) == wanted]
        for wanted in ("broken", "fixed", "tempting")
    )
    return Advice(broken, fixes, tempting)


def lesson(case: Case) -> dict[str, str]:
    return {"command": f"gradmatrix show {case.id}", "page": f"reports/lessons/{case.id}.html"}
