"""Which published results a run is held to, and the cells that someone must then act on."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from packaging.version import Version

from gradmatrix.corpus.case import role
from gradmatrix.results import Cell, Sheet, published_releases, published_sheet
from gradmatrix.verdict import FAILING, Verdict


def nearest_of(version: Version, published: Sequence[Version]) -> Version | None:
    """That release, or else one of its minor, or the last published minor before it."""
    earlier = [each for each in published if each.release[:2] <= version.release[:2]]
    return version if version in earlier else max(earlier, default=None)


def nearest(torch: str, device: str) -> Sheet | None:
    release = nearest_of(Version(torch), published_releases(device))
    return published_sheet(str(release), device) if release else None


@dataclass(frozen=True)
class Finding:
    """A cell that someone must act on."""

    cell: Cell
    message: str
    published: Verdict | None = None


def findings(sheet: Sheet, baseline: Sheet | None) -> Iterator[Finding]:
    """Cells in error, fixes that are not right, and verdicts other than the baseline's."""
    known = {}
    platforms = {s.environment.platform for s in (sheet, baseline) if s and s.environment}
    elsewhere = len(platforms) > 1
    processors = {s.environment.processor for s in (sheet, baseline) if s and s.environment}
    whence = " from another processor, which may be the cause" if len(processors) > 1 else ""
    if baseline:
        # A user's own file that shares a name with a corpus case is not that case.
        ours = {
            name
            for name, record in sheet.cases.items()
            if name in baseline.cases and (record.topic or record.hash == baseline.cases[name].hash)
        }
        known = {(c.case, c.variant): c.verdict for c in baseline.cells if c.case in ours}
    for cell in sheet.cells:
        before = known.get((cell.case, cell.variant), cell.verdict)
        # Another platform's build may lack what the published one has.
        skipped = elsewhere and cell.verdict is Verdict.NOT_APPLICABLE
        measured = Verdict.NOT_RUN not in (before, cell.verdict)
        if measured and not skipped and before is not cell.verdict:
            yield Finding(cell, f"{cell.verdict}, but published as {before}{whence}", before)
        elif cell.verdict is Verdict.ERROR:
            yield Finding(cell, "the case file is in error")
        elif cell.verdict in FAILING and role(cell.variant) == "fixed":
            yield Finding(cell, f"a fix, yet {cell.verdict}")


@dataclass(frozen=True)
class Audit:
    """What came of holding a run's results to the published ones."""

    findings: list[Finding]
    unpublished: list[Sheet]
    """Releases that are not published themselves. Differing from a neighbour is no finding."""


def audit(sheets: Sequence[Sheet]) -> Audit:
    result = Audit([], [])
    for sheet in sheets:
        baseline = nearest(sheet.torch, sheet.device)
        own = baseline if baseline and baseline.torch == sheet.torch else None
        result.findings.extend(findings(sheet, own))
        if own is None:
            result.unpublished.append(sheet)
    return result
