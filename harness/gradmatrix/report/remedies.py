"""The one list of a case's fixes, and of the tempting ones, with what was measured of each."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gradmatrix.corpus.case import Case, role
from gradmatrix.report import table
from gradmatrix.report.table import Row
from gradmatrix.results import Cell, Sheet
from gradmatrix.verdict import FAILING, RIGHT, Verdict


@dataclass(frozen=True)
class Remedy:
    """One fix of a case, real or only tempting, with what it needs and how it fared."""

    variant: str
    summary: str
    needs: list[str]
    rows: list[Row]

    def cells(self, verdicts: Collection[Verdict]) -> list[Cell]:
        return [cell for row in self.rows for cell in row.only(verdicts).cells]


def rows_of(case: Case, sheets: Sequence[Sheet]) -> list[Row]:
    own = [replace(s, cells=[cell for cell in s.cells if cell.case == case.id]) for s in sheets]
    return [row for block in table.blocks(own) for row in block.rows]


def listed(case: Case, rows: Sequence[Row], wanted: str) -> list[Remedy]:
    """Every variant with this role, whatever became of it."""
    return [
        Remedy(
            variant,
            summary,
            [*case.settings.needs_of(variant), *case.settings.packages_of(variant)],
            [row for row in rows if row.variant == variant],
        )
        for variant, summary in case.variants.items()
        if role(variant) == wanted
    ]


def fixes(case: Case, rows: Sequence[Row]) -> list[Remedy]:
    """The fixes that are right on one of these releases, then those that need another release."""
    every = listed(case, rows, "fixed")
    right = [fix for fix in every if fix.cells(RIGHT)]
    later = (fix for fix in every if not fix.cells(RIGHT | FAILING))
    return right + [fix for fix in later if fix.cells({Verdict.NOT_APPLICABLE})]


def traps(case: Case, rows: Sequence[Row]) -> list[Remedy]:
    """The tempting fixes that fail on one of these releases."""
    return [trap for trap in listed(case, rows, "tempting") if trap.cells(FAILING)]
