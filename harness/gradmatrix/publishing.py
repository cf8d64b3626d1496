"""What may go into `reports/`."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

import msgspec

from gradmatrix import results
from gradmatrix.corpus.case import Case
from gradmatrix.errors import GradmatrixError
from gradmatrix.files import write_atomically
from gradmatrix.locations import REPORTS
from gradmatrix.report import folder, markdown
from gradmatrix.results import Cell, Sheet
from gradmatrix.verdict import Verdict

_CUDA_MARKS = re.compile(r"(?<=<!-- cuda -->).*?(?=<!-- /cuda -->)")


def stale_cases(sheet: Sheet, corpus: Sequence[Case]) -> list[str]:
    """Cases that the sheet lacks, has from another source, or should not have."""
    current = {case.id: (case.hash, case.topic) for case in corpus}
    measured = {name: (record.hash, record.topic) for name, record in sheet.cases.items()}
    return sorted(name for name in current | measured if current.get(name) != measured.get(name))


def objections(sheet: Sheet, corpus: Sequence[Case]) -> Iterator[str]:
    """Why a sheet cannot be published. None means that it can."""
    where = f"{sheet.torch} {sheet.device}"
    if sheet.environment is None or (sheet.device == "cuda" and not sheet.environment.gpu):
        reasons = (cell.reason for cell in sheet.cells if cell.verdict is Verdict.NOT_RUN)
        yield f"{where} did not run: {next(reasons, 'it has no record of an environment')}"
        return
    if stale := stale_cases(sheet, corpus):
        yield f"{where} was not measured on the current corpus: {', '.join(stale[:5])}"
    yield from (f"{cell.name}: {why}" for cell, why in _unfit(sheet))


def _unfit(sheet: Sheet) -> Iterator[tuple[Cell, str]]:
    for finding in results.findings(sheet, baseline=None):
        yield finding.cell, finding.message
    for cell in sheet.cells:
        # A GPU machine may be offline, or be taken away before the run ends.
        missing = cell.verdict is Verdict.NOT_RUN and cell.device == "cpu"
        if missing or cell.verdict is Verdict.TIMEOUT:
            yield cell, f"{cell.verdict} ({cell.reason})"


def held_back(sheet: Sheet) -> Sheet:
    """A CUDA sheet in which each case that has an unfit cell is `not-run`, and says why."""
    reasons = {
        cell.case: f"held back until it is looked into: {cell.variant} on {cell.device}, {why}"
        for cell, why in _unfit(sheet)
    }
    cells = [
        results.not_run(cell, cell.device, reasons[cell.case]) if cell.case in reasons else cell
        for cell in sheet.cells
    ]
    return msgspec.structs.replace(sheet, cells=cells)


def on_top(sheet: Sheet, corpus: Sequence[Case]) -> Sheet:
    """With the published cells that a run cut short did not reach, if they are of the same GPU."""
    earlier = results.published_sheet(sheet.torch, sheet.device)
    both = results.updated(earlier, sheet) if earlier else sheet
    return results.assemble(
        both, both.environment, {c.id: both.cases[c.id] for c in corpus}, both.cells
    )


def cuda_statement(sheets: Sequence[Sheet]) -> str:
    """The README's word on CUDA."""
    measured = [
        f"{sheet.torch} ({sheet.environment.gpu})"
        for sheet in sheets
        if sheet.device == "cuda" and sheet.environment
    ]
    if not measured:
        return "**CUDA is `not-run`.** No run on a GPU has been published."
    where = markdown.escape(", ".join(measured))
    return f"**CUDA is published for torch {where}.** On other releases it is `not-run`."


def current_sheets(corpus: Sequence[Case]) -> list[Sheet]:
    """What is published, provided that it was measured on this corpus: pages quote both."""
    sheets = results.published()
    stale = {name for s in sheets if s.device == "cpu" for name in stale_cases(s, corpus)}
    if stale or not sheets:
        raise GradmatrixError(
            "the pages were not rendered, because not every release has measured "
            f"{', '.join(sorted(stale)[:5]) or 'the corpus'}. Run `nox -s publish`."
        )
    return sheets


def render(sheets: Sequence[Sheet], corpus: Sequence[Case]) -> None:
    """Nothing is written until all has rendered. Lessons of cases that are gone are removed."""
    rendered = {REPORTS / path: content for path, content in folder.published(sheets, corpus)}
    readme = REPORTS.parent / "README.md"
    statement = cuda_statement(sheets)
    rendered[readme] = _CUDA_MARKS.sub(lambda _: statement, readme.read_text(encoding="utf-8"))
    for path, content in rendered.items():
        write_atomically(path, content)
    for path in set(REPORTS.glob("lessons/*.html")) - set(rendered):
        path.unlink()
