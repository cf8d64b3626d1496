"""What a run of the whole corpus comes to, on one screen."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import click

from gradmatrix.corpus import threads
from gradmatrix.corpus.case import role
from gradmatrix.files import some
from gradmatrix.report import table, terminal
from gradmatrix.report.evidence import counted, plain
from gradmatrix.report.table import MEASURED, Row
from gradmatrix.report.terminal import wrap
from gradmatrix.results import Sheet
from gradmatrix.results.baseline import Audit
from gradmatrix.verdict import Kind, Verdict

_MOST_REASON_LINES, _MOST_FINDING_LINES = 6, 8


def _what_ran(ran: Sequence[Sheet]) -> Iterator[str]:
    for device in sorted({sheet.device for sheet in ran}):
        own = [sheet for sheet in ran if sheet.device == device]
        names = [sheet.torch for sheet in own]
        cases = {cell.case for sheet in own for cell in sheet.cells if cell.verdict in MEASURED}
        where = ", ".join(names)
        if len(names) > 6:
            where = f"{names[0]} to {names[-1]} ({len(names)} releases)"
        yield from wrap(f"Ran {counted(len(cases), 'case')} on {device}, on torch {where}.")


def _threads(ran: Sequence[Sheet]) -> Iterator[str]:
    device = ran[0].device
    blocks = {b.case: b for b in table.blocks([sheet for sheet in ran if sheet.device == device])}
    yield click.style(f"The broken code of the five forum threads, on {device}:", bold=True)
    for title, names in threads.THREADS.items():
        yield title
        for name in filter(blocks.__contains__, names):
            row = blocks[name].rows[0]
            yield from terminal.rows([Row(name, device, row.only(MEASURED).spans or row.spans)])


def _silent(sheet: Sheet) -> Iterator[str]:
    silent = [cell for cell in sheet.cells if cell.verdict is Verdict.SILENT_WRONG]
    cases = {cell.case for cell in silent if role(cell.variant) == "broken"}
    kinds = Counter(sheet.cases[name].kind for name in cases)
    fixes = sum(role(cell.variant) == "tempting" for cell in silent)
    yield from wrap(
        f"Silently wrong on {sheet.torch} {sheet.device}: "
        f"{counted(len(cases) - kinds[Kind.MISTAKE], 'defect')} in torch. It also lets "
        f"{counted(kinds[Kind.MISTAKE], 'mistake')} in user code pass, and {fixes} of the popular "
        "fixes are wrong."
    )


def agreement(sheets: Sequence[Sheet], audit: Audit) -> Iterator[str]:
    ran = [sheet for sheet in sheets if sheet.ran]
    names = [f"{sheet.torch} {sheet.device}" for sheet in ran if sheet in audit.unpublished]
    if names:
        yield from wrap(f"Nothing is published to compare with for {', '.join(names)}.")
    if not audit.findings and len(names) < len(ran):
        yield "No verdict differs from the published one."


def left_for_later(slow: Sequence[str]) -> Iterator[str]:
    if slow:
        count = counted(len(slow), "slow case")
        yield from wrap(f"Left out {count}: {some(slow, 2)}. Add --slow to run them all.")


def _at_most(count: int, lines: Iterable[str], rest: str) -> list[str]:
    """The first lines. If there are more, a last line says where the `rest` is."""
    listed = list(lines)
    return listed if len(listed) <= count else [*listed[:count], f"  ... {rest}"]


def render(
    sheets: Sequence[Sheet], audit: Audit, without_cuda: str | None, slow: Sequence[str], page: Path
) -> Iterator[str]:
    """`without_cuda` is why nothing was tried on CUDA, if that is so. `slow` were left out."""
    ran = [sheet for sheet in sheets if sheet.ran]
    yield from _what_ran(ran)
    yield from wrap(table.tally(sheets))
    if ran:
        yield from ("", *_threads(ran), "")
    for newest in {sheet.device: sheet for sheet in ran}.values():
        yield from _silent(newest)
    rest = "--full gives the reason for every cell that was not run."
    yield from _at_most(_MOST_REASON_LINES, terminal.not_run(sheets), rest)
    if without_cuda:
        yield from wrap(f"CUDA is not-run: {without_cuda}.")
    yield from left_for_later(slow)
    yield from agreement(sheets, audit)
    if found := audit.findings:
        changed = sum(finding.published is not None for finding in found)
        heading = f"To act on ({counted(changed, 'verdict')} other than the published one):"
        rest = f"{counted(len(found), 'cell')} in all, which --full lists."
        yield from _at_most(_MOST_FINDING_LINES, terminal.findings(found, sheets, heading), rest)
    yield f"Open {plain(str(page))} for every case, or add --full to list them."
