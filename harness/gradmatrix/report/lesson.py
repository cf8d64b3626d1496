"""A lesson's content, drawn from one case file and its measured cells."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradmatrix.corpus.case import Case, role
from gradmatrix.report import code, remedies, table
from gradmatrix.report.code import Line
from gradmatrix.report.remedies import Remedy
from gradmatrix.report.table import MEASURED, Block, Row
from gradmatrix.results import Cell
from gradmatrix.results.costs import Costs
from gradmatrix.verdict import RIGHT, Verdict

NO_SOURCE = "No report of this is cited. It rests on the measurements alone."
NO_SYMPTOM = "It did not fail on any release measured here."
NO_TEMPTING = "None is recorded for this case."
NO_FIX = "The case file has none."


@dataclass(frozen=True)
class Story:
    """Releases on which a variant goes wrong in one way, and the newest one's cell."""

    releases: str
    cell: Cell


@dataclass(frozen=True)
class Attempt(Remedy):
    """A tempting fix or a real one, as a change to the broken code."""

    base: str
    diff: list[Line]
    stories: list[Story]
    costs: list[str]


@dataclass(frozen=True)
class Lesson:
    """All that is shown of one case: its broken code, its symptoms, and the attempts to fix it."""

    case: Case
    rows: list[Row]
    releases: list[str]
    symptoms: list[Story]
    broken: list[Line]
    packages: list[str]
    """The extra pins that the broken code runs with."""
    tempting: list[Attempt]
    fixes: list[Attempt]

    @property
    def paragraphs(self) -> list[str]:
        return [part for part in self.case.explanation.split("\n\n") if part.strip()]


def stories(rows: Sequence[Row], releases: Sequence[str]) -> Iterator[Story]:
    """Newest first, since most readers are on a recent release."""
    for row in rows:
        for span in reversed(row.only(MEASURED - {Verdict.OK}).spans):
            for run in reversed(span.stories):
                yield Story(table.stretches((cell.torch for cell in run), releases), run[-1])


def _costs(name: str, runs: Sequence[Costs]) -> Iterator[str]:
    """What a fix costs, in sentences, on the newest release benchmarked on each device."""
    for run in {run.device: run for run in runs}.values():
        for cost in run.costs:
            if name in cost.variants:
                memory = f" and {cost.peak_bytes / 1e6:.0f} MB" if cost.peak_bytes else ""
                rank = f'{cost.time_ratio:.1f} times the time of "{cost.baseline}"'
                rank = "the fastest of these fixes" if cost.fix == cost.baseline else rank
                figures = f"takes {cost.seconds * 1000:.0f} ms{memory}, {rank}"
                yield f'{cost.family}, torch {run.torch} {run.device}: "{cost.fix}" {figures}.'


def build(case: Case, block: Block, releases: list[str], costs: Sequence[Costs] = ()) -> Lesson:
    broken = [variant for variant in case.variants if role(variant) == "broken"]

    def attempt(remedy: Remedy) -> Attempt:
        base = code.nearest(case, remedy.variant, broken or [remedy.variant])
        return Attempt(
            **vars(remedy),
            base=base,
            diff=code.diff(case, base, remedy.variant),
            stories=list(stories(remedy.rows, releases)),
            costs=list(_costs(f"{case.id}.{remedy.variant}", costs)),
        )

    return Lesson(
        case,
        block.rows,
        releases,
        sorted(stories(block.broken, releases), key=lambda story: story.cell.verdict in RIGHT),
        code.listing(case, *broken),
        sorted({pin for name in broken for pin in case.settings.packages_of(name)}),
        list(map(attempt, remedies.listed(case, block.rows, "tempting"))),
        list(map(attempt, remedies.listed(case, block.rows, "fixed"))),
    )


def address(case: str) -> dict[str, str]:
    return {"command": f"gradmatrix show {case}", "page": f"reports/lessons/{case}.html"}
