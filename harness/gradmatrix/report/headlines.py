"""The findings that a report opens with."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from packaging.version import Version

from gradmatrix.corpus.case import Case, role
from gradmatrix.report.defects import Defect
from gradmatrix.report.legend import WHOSE
from gradmatrix.report.table import MEASURED, Block, Row
from gradmatrix.verdict import FAILING, RIGHT, WRONG, Kind, Verdict


@dataclass(frozen=True)
class Item:
    """One variant that is listed under a headline, with the key by which it is sorted."""

    block: Block
    row: Row
    text: str
    note: str
    rank: tuple[object, ...]


@dataclass(frozen=True)
class Headline:
    """One list at the top of a report, such as the silent defects of the latest release."""

    key: str
    title: str
    meaning: str
    entries: list[Item]


def _rows(blocks: Sequence[Block], wanted: str) -> Iterator[tuple[Block, Row]]:
    return ((b, row) for b in blocks for row in b.rows if role(row.variant) == wanted)


def _on(row: Row, torch: str) -> Verdict | None:
    last = row.spans[-1].cells[-1]
    return last.verdict if last.torch == torch else None


def _best(items: list[Item], per_variant: bool = False) -> list[Item]:
    """The item of the highest rank for each case, or for each variant, with the highest first."""
    found: dict[tuple[str, str], Item] = {}
    for item in sorted(items, key=lambda item: item.rank, reverse=True):
        found.setdefault((item.block.case, item.row.variant if per_variant else ""), item)
    return list(found.values())


def build(
    blocks: Sequence[Block], latest: str, cases: Mapping[str, Case], defects: Sequence[Defect]
) -> list[Headline]:
    """`defects` are in their order, which the cases that show them keep."""
    shown = [block.case for defect in reversed(defects) for block in reversed(defect.blocks)]
    places = {name: n for n, name in enumerate(shown)}

    def common(block: Block) -> int:
        return cases[block.case].hints.common if block.case in cases else 0

    silent, regressions, tempting = [], [], []
    for block, row in _rows(blocks, "broken"):
        title, now = block.record.title or block.case, _on(row, latest)
        if now is Verdict.SILENT_WRONG:
            rank = (places.get(block.case, -1), common(block), len(row.spans[-1].cells))
            silent.append(Item(block, row, title, block.status, rank))
        for before, after in row.changes:
            if after.verdict in WRONG and before.verdict in {*RIGHT, Verdict.RAISES}:
                note = f"{block.status}. It is {WHOSE[block.record.kind]}."
                recency = (now in WRONG, Version(after.torch))
                regressions.append(Item(block, row, title, note, recency))
    for block, row in _rows(blocks, "tempting"):
        if row.only(FAILING).spans:
            summary = cases[block.case].variants.get(row.variant) if block.case in cases else ""
            note = row.only(MEASURED).text + ("" if row.device == "cpu" else f" ({row.device})")
            order = (_on(row, latest) is Verdict.SILENT_WRONG, common(block))
            tempting.append(Item(block, row, summary or row.variant, note, order))
    return [
        Headline(
            "defects",
            f"Silent defects in torch {latest}",
            "The code is valid, and torch gives a wrong gradient with no error and no warning.",
            _best([item for item in silent if item.block.record.kind is not Kind.MISTAKE]),
        ),
        Headline(
            "mistakes",
            "Silent mistakes in user code",
            f"torch {latest} does as it is told, with no warning, and the result is not what was "
            "meant.",
            _best([item for item in silent if item.block.record.kind is Kind.MISTAKE]),
        ),
        Headline(
            "regressions",
            "Made wrong by an upgrade",
            "Cases that were right, or raised, until a new release made them wrong.",
            _best(regressions),
        ),
        Headline(
            "tempting",
            "Popular fixes that fail",
            "Fixes that people recommend or try, and that the numbers refute.",
            _best(tempting, per_variant=True),
        ),
    ]
