"""What may go into `reports/`."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

import msgspec
from packaging.version import Version

from gradmatrix import results
from gradmatrix.corpus import modes
from gradmatrix.corpus.case import Case
from gradmatrix.errors import GradmatrixError
from gradmatrix.files import some, write_atomically
from gradmatrix.locations import REPORTS
from gradmatrix.observation import Observation, Outcome
from gradmatrix.report import folder, markdown
from gradmatrix.results import CaseRecord, Cell, Sheet, baseline, merging, renewal, sweeps
from gradmatrix.results.sweeps import Sweep
from gradmatrix.verdict import Verdict
from gradmatrix.worker.modes.table import EAGER
from gradmatrix.worker.modes.table import NAMES as MODES

_CUDA_MARKS = re.compile(r"(?<=<!-- cuda -->).*?(?=<!-- /cuda -->)")
_NEWEST = {"compile": 4, modes.PROGRAMS: 1}
"""The modes that are not published for every release, and for how many of the newest minors."""
_ALWAYS_COMPILED = (2, 8)


def stale_cases(sheet: Sheet, corpus: Sequence[Case]) -> list[str]:
    """Cases that the sheet lacks, has from another source, or should not have."""
    current, measured = {case.id: CaseRecord.of(case) for case in corpus}, sheet.cases
    return sorted(name for name in current | measured if current.get(name) != measured.get(name))


def completed(sheet: Sheet, corpus: Sequence[Case]) -> Sheet:
    """The sheet with `not-run` cells for the cases that it lacks, such as the slow ones."""
    lacking = [case for case in corpus if case.id not in sheet.cases]
    seen = Observation(Outcome.UNAVAILABLE, "the run did not reach it")
    cells = (
        Cell.judged(case, variant, sheet.torch, sheet.device, seen)
        for case in lacking
        for variant in case.variants
    )
    records = sheet.cases | {case.id: CaseRecord.of(case) for case in lacking}
    return results.assemble(sheet, sheet.environment, records, [*sheet.cells, *cells])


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
    for finding in baseline.findings(sheet, baseline=None):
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
    """The sheet with the published cells that its run did not reach, if the machines are alike."""
    earlier = results.published_sheet(sheet.torch, sheet.device)
    both = merging.updated(renewal.sheet(earlier, corpus), sheet) if earlier else sheet
    return results.assemble(
        both, both.environment, {c.id: both.cases[c.id] for c in corpus}, both.cells
    )


def due_modes(torch: str) -> list[str]:
    """The modes that are published for this release. Compiling takes too long to do on all."""
    minor = Version(torch).release[:2]
    later = {v.release[:2] for _, v in sweeps.published_paths() if v.release[:2] > minor}
    due = (m for m in MODES if len(later) < _NEWEST.get(m, math.inf) or minor == _ALWAYS_COMPILED)
    return [mode for mode in due if modes.is_offered(mode, torch)]


def add_sweep(sweep: Sweep) -> None:
    """On top of what is published and still current, unless that is of another build or GPU."""
    where, table = sweep.title, modes.table(sweep.mode)
    if sweep.device == "cuda" and not sweep.environment.gpu:
        raise GradmatrixError(f"the sweep of {where} was not published: it has no GPU on record.")
    if stale := sorted(sweep.operators.keys() - sweep.current(table)):
        raise GradmatrixError(
            f"the sweep of {where} was not published: it has other forms or checks than the "
            f"table for {some(stale, 5)}. Repeat it with this checkout."
        )
    known = sweeps.kept_in(REPORTS, sweep.torch, sweep.device, sweep.mode) or sweep
    alike = len({(s.environment.build, s.environment.gpu) for s in (known, sweep)}) == 1
    whole = sweep.on_top_of(known.having(known.current(table))) if alike else sweep
    sweeps.write(sweeps.path_of(REPORTS, sweep.torch, sweep.device, sweep.mode), whole)


def current_sweeps() -> list[Sweep]:
    """Every operator must be current on the CPU, in the modes that are due. A GPU may be absent."""
    read = sweeps.published(modes=MODES)
    found = {(s.torch, s.device, s.mode): s.having(s.current(modes.table(s.mode))) for s in read}
    for torch in (s.torch for s in read if (s.device, s.mode) == ("cpu", EAGER)):
        for mode in due_modes(torch):
            sweep = found.get((torch, "cpu", mode))
            if stale := sorted(modes.table(mode).keys() - (sweep.operators if sweep else ())):
                raise GradmatrixError(
                    f"the pages were not rendered, because torch {torch} has not swept "
                    f"{some(stale, 5)} in {mode} mode. Run `nox -s publish`."
                )
    return [sweep for sweep in found.values() if sweep.operators]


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
    """What is published, provided that it was measured on this corpus's code: pages quote both."""
    sheets = [renewal.sheet(sheet, corpus) for sheet in results.published()]
    stale = {name for s in sheets if s.device == "cpu" for name in stale_cases(s, corpus)}
    if stale or not sheets:
        raise GradmatrixError(
            "the pages were not rendered, because not every release has measured "
            f"{', '.join(sorted(stale)[:5]) or 'the corpus'}. Run `nox -s publish`."
        )
    if unfit := [f"{cell.name}: {why}" for sheet in sheets for cell, why in _unfit(sheet)]:
        raise GradmatrixError(f"the pages were not rendered, because of {unfit[0]}.")
    return sheets


def render(sheets: Sequence[Sheet], corpus: Sequence[Case]) -> None:
    """Nothing is written until all has rendered. Lessons of cases that are gone are removed."""
    files = folder.published(sheets, corpus, current_sweeps())
    rendered = {REPORTS / path: content for path, content in files}
    readme = REPORTS.parent / "README.md"
    statement = cuda_statement(sheets)
    rendered[readme] = _CUDA_MARKS.sub(lambda _: statement, readme.read_text(encoding="utf-8"))
    for sheet in sheets:
        results.write(REPORTS, sheet)
    for path, content in rendered.items():
        write_atomically(path, content)
    for path in set(REPORTS.glob("lessons/*.html")) - set(rendered):
        path.unlink()
