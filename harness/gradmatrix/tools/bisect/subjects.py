"""What is bisected, a case or a finding of the sweep, and what one release makes of it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field
from pathlib import Path

from packaging.version import Version

from gradmatrix.corpus import modes
from gradmatrix.corpus.case import Case, role
from gradmatrix.errors import UnavailableError
from gradmatrix.report import addresses, evidence
from gradmatrix.results import Sheet, known, merging, sweeps, timelines
from gradmatrix.results.sweeps import Sweep
from gradmatrix.results.timelines import State
from gradmatrix.runner import matrix, sweep
from gradmatrix.runner.request import Request
from gradmatrix.runner.supply import Progress
from gradmatrix.runner.targets import Target
from gradmatrix.verdict import FAILING, LACKS_A_NAME, RIGHT, Verdict
from gradmatrix.worker.modes.table import mode_of


@dataclass(frozen=True)
class Seen:
    """What became of the subject on one release."""

    torch: Version
    verdicts: Mapping[str, Verdict] = field(default_factory=dict)
    """The verdict on each variant that could run, or on the finding's check. Empty if none ran."""
    details: Mapping[str, str] = field(default_factory=dict)
    """The evidence for each verdict."""
    why_not: str = ""
    unavailable: bool = False
    """Whether that is because the release or the device could not be had."""
    state: State | None = None
    """A finding's gradient may change under the same verdict."""


@dataclass(frozen=True)
class Subject:
    """The case or the finding to bisect, with its published results and a way to measure it."""

    name: str
    published: dict[Version, Seen]
    can_run: Callable[[Version], bool]
    """False where that is known without an environment."""
    measure: Callable[[Target, Request, Progress], Seen]


def _of_sheet(case: Case, sheet: Sheet) -> Seen:
    cells = [cell for cell in sheet.cells if cell.case == case.id]
    ran = [c for c in cells if c.verdict in RIGHT | FAILING and LACKS_A_NAME not in c.reason]
    broken = [cell for cell in cells if role(cell.variant) == "broken"] or cells
    if not any(cell in ran for cell in broken):
        # The fixes alone would pass for "no change".
        ran = []
    return Seen(
        Version(sheet.torch),
        {cell.variant: cell.verdict for cell in ran},
        {cell.variant: "; ".join(evidence.lines(cell)[:2]) for cell in ran},
        "" if ran else broken[0].reason,
        not ran and any(cell.verdict is Verdict.NOT_RUN for cell in cells),
    )


def of_case(case: Case, device: str, out: Path) -> Subject:
    def measure(target: Target, request: Request, progress: Progress) -> Seen:
        with closing(matrix.run([case], [target], request, progress)) as run:
            (sheet,) = next(run).sheets
        if sheet.environment:
            merging.keep(sheet, out)
        return _of_sheet(case, sheet)

    # A user's file may import modules that have changed since, so its results are never reused.
    sheets = [each for each in known.sheets(case) if each.device == device] if case.topic else []
    return Subject(
        case.id,
        {Version(sheet.torch): _of_sheet(case, sheet) for sheet in sheets},
        lambda torch: any(not case.unmet_need(variant, torch) for variant in case.variants),
        measure,
    )


def of_finding(
    operator: str, word: str, device: str, out: Path, wanted: Callable[[Version], bool]
) -> Subject:
    """A short address means a finding on one of the `wanted` releases, if they have one."""
    every = known.swept(operator, out)
    inside = [each for each in every if wanted(Version(each.torch))]
    chosen = addresses.choose(
        operator, word, inside if addresses.fitting(operator, word, inside) else every
    )
    mode, slot = mode_of(chosen.check), (chosen.check, chosen.situation)
    table = {operator: modes.table(mode)[operator]}

    def seen(found: Sweep) -> Seen:
        slots = found.operators[operator].slots
        spot = timelines.Spot(operator, chosen.form, slots.index(slot), *slot)
        state, torch = timelines.state(found, spot), Version(found.torch)
        if not state.ran:
            return Seen(torch, why_not=state.form.absent or "the call does not run there")
        detail = state.failure.detail if state.failure else ""
        return Seen(torch, {chosen.check: state.verdict}, {chosen.check: detail}, state=state)

    def measure(target: Target, request: Request, progress: Progress) -> Seen:
        try:
            found = sweep.measure(mode, table, target, device, request, progress)
        except UnavailableError as error:
            return Seen(target.version, why_not=str(error), unavailable=True)
        sweeps.keep(found, out)
        return seen(found)

    published = (s for s in sweeps.published([operator], [mode]) if s.device == device)
    return Subject(
        chosen.id,
        {Version(each.torch): seen(each) for each in published if each.current(table)},
        lambda torch: modes.is_offered(mode, str(torch)),
        measure,
    )
