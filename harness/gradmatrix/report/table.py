"""Results arranged for reading: a row per variant and device, with equal neighbours merged."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import groupby, pairwise

from packaging.version import Version

from gradmatrix.corpus.case import role
from gradmatrix.report import evidence
from gradmatrix.results import CaseRecord, Cell, Sheet
from gradmatrix.results.changes import Placed
from gradmatrix.verdict import FAILING, UNMEASURED, Verdict

MEASURED = frozenset(Verdict) - UNMEASURED


@dataclass(frozen=True)
class Span:
    """Neighbouring releases with one verdict."""

    label: str
    cells: list[Cell]

    @property
    def verdict(self) -> Verdict:
        return self.cells[0].verdict

    @property
    def stories(self) -> list[list[Cell]]:
        """Its cells, in runs that have the same evidence."""
        return [list(run) for _, run in groupby(self.cells, key=evidence.story)]

    def __str__(self) -> str:
        return f"{self.label} {self.verdict}"


@dataclass(frozen=True)
class Row:
    """The verdicts of one variant on one device, from release to release."""

    variant: str
    device: str
    spans: list[Span]

    @property
    def cells(self) -> list[Cell]:
        return [cell for span in self.spans for cell in span.cells]

    @property
    def text(self) -> str:
        """Such as `1.4 silent-wrong, 1.5-2.16 raises`."""
        return ", ".join(map(str, self.spans))

    def only(self, verdicts: Collection[Verdict]) -> Row:
        """The row without the spans that have any other verdict."""
        return replace(self, spans=[span for span in self.spans if span.verdict in verdicts])

    @property
    def changes(self) -> list[tuple[Cell, Cell]]:
        """The cells on both sides of each transition. Gaining an API is not one."""
        pairs = pairwise(self.only(MEASURED).spans)
        return [(a.cells[-1], b.cells[0]) for a, b in pairs if a.verdict is not b.verdict]


@dataclass(frozen=True)
class Block:
    """The results of one case: a row for each of its variants on each device."""

    case: str
    record: CaseRecord
    rows: list[Row]

    @property
    def broken(self) -> list[Row]:
        return [row for row in self.rows if role(row.variant) == "broken"]

    @property
    def is_live(self) -> bool:
        """Whether its failure shows on the newest release that it was measured on."""
        return any(row.spans[-1].verdict in FAILING for row in self.broken if row.device == "cpu")

    @property
    def status(self) -> str:
        """Which releases have the failure. Variants are named only where they differ in that."""
        devices = sorted({row.device for row in self.broken}, key=lambda each: each != "cpu")
        parts = []
        for device in devices:
            if said := _status([row for row in self.broken if row.device == device]):
                parts.append(said if device == "cpu" else f"on {device}, {said}")
        return "; ".join(parts)


def _status(rows: Sequence[Row]) -> str:
    variants: dict[str, list[str]] = defaultdict(list)
    for row in rows:
        if said := row.only(MEASURED).text:
            variants[said].append(row.variant)
    if len(variants) < 2:
        return "".join(variants)
    return "; ".join(f"{' and '.join(names)}: {said}" for said, names in variants.items())


def releases(sheets: Iterable[Placed], device: str | None = None) -> list[str]:
    """Their releases, oldest first. With a `device`, only the sheets of that device count."""
    return sorted({sheet.torch for sheet in sheets if device in (None, sheet.device)}, key=Version)


def newest(sheets: Iterable[Sheet]) -> str | None:
    """The release that headlines speak of. A GPU machine's nightly does not displace the CPU's."""
    ran = [sheet for sheet in sheets if sheet.environment]
    return next(reversed(releases(ran, "cpu") or releases(ran)), None)


def labels(names: Sequence[str]) -> Mapping[str, str]:
    """`1.8` for 1.8.1, unless that would be ambiguous or hide a pre-release."""
    return _labels(tuple(names))


@cache
def _labels(names: tuple[str, ...]) -> Mapping[str, str]:
    versions = {name: Version(name) for name in names}
    minors = Counter(version.release[:2] for version in versions.values())
    return {
        name: f"{v.major}.{v.minor}" if minors[v.release[:2]] == 1 and not v.is_prerelease else name
        for name, v in versions.items()
    }


def stretches(names: Iterable[str], every: Sequence[str]) -> str:
    """`1.4, 1.8-2.16` for some of the releases in `every`."""
    chosen, short = set(names), labels(every)
    runs = [list(run) for inside, run in groupby(every, key=chosen.__contains__) if inside]
    return ", ".join(_label(run[0], run[-1], short) for run in runs)


def _label(first: str, last: str, short: Mapping[str, str]) -> str:
    return short[first] if first == last else f"{short[first]}-{short[last]}"


def _spans(cells: dict[str, Cell], every: Sequence[str], short: Mapping[str, str]) -> list[Span]:
    # A release that lacks the cell ends a span: nothing is claimed of it.
    runs = groupby(map(cells.get, every), key=lambda cell: cell and cell.verdict)
    found = [[cell for cell in run if cell] for verdict, run in runs if verdict]
    return [Span(_label(run[0].torch, run[-1].torch, short), run) for run in found]


def blocks(sheets: Sequence[Sheet]) -> list[Block]:
    every = releases(sheets)
    short = labels(every)
    # A release that was measured only on a GPU is no gap in the CPU's spans.
    on = {"cpu": releases(sheets, "cpu"), "cuda": every}
    records: dict[str, CaseRecord] = {}
    cells: dict[str, dict[tuple[str, str], dict[str, Cell]]] = defaultdict(dict)
    for sheet in sorted(sheets, key=lambda sheet: sheet.order):
        records = sheet.cases | records
        for cell in sheet.cells:
            cells[cell.case].setdefault((cell.variant, cell.device), {})[cell.torch] = cell
    return [
        Block(
            case,
            records[case],
            [Row(*key, _spans(row, on[key[1]], short)) for key, row in cells[case].items()],
        )
        for case in sorted(cells, key=lambda case: (records[case].topic, case))
    ]


def ran_on_cuda(sheets: Iterable[Sheet]) -> bool:
    return any(sheet.device == "cuda" and sheet.ran for sheet in sheets)


def tally(sheets: Iterable[Sheet]) -> str:
    counts = Counter(cell.verdict for sheet in sheets for cell in sheet.cells)
    parts = ", ".join(f"{counts[verdict]} {verdict}" for verdict in Verdict if counts[verdict])
    return f"{evidence.counted(counts.total(), 'cell')}: {parts}"


def when(before: Placed, after: Placed, every: Sequence[str]) -> str:
    """Where a transition lies among these releases, such as `in 1.7`."""
    if before.device != after.device:
        return f"on {after.device}"
    if before.torch == after.torch:
        return "in the new build"
    short = labels(every)
    first, second = every.index(before.torch), every.index(after.torch)
    if abs(first - second) > 1:
        return f"between {short[before.torch]} and {short[after.torch]}"
    return f"{'in' if first < second else 'before'} {short[every[max(first, second)]]}"
