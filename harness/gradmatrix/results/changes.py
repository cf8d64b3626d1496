"""The changes between two sheets, grouped by what the user must do about them. Pure."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from itertools import pairwise
from typing import NamedTuple, Protocol, TypeVar

from packaging.version import Version

from gradmatrix.observation import Outcome
from gradmatrix.results import CaseRecord, Cell, Sheet
from gradmatrix.verdict import FAILING, RIGHT, UNMEASURED, WRONG, Verdict

T = TypeVar("T")

_VALID = RIGHT | {Verdict.DIFFERS}


class Group(str, Enum):
    """Worst first."""

    NOW_WRONG = "now-wrong"
    NOW_FAILS = "now-fails"
    CONVENTION = "convention"
    WAS_WRONG = "was-wrong"
    NEW_WARNING = "new-warning"
    OTHER = "other"

    def __str__(self) -> str:
        return self.value

    @property
    def rank(self) -> int:
        return list(Group).index(self)


REGRESSIONS = frozenset({Group.NOW_WRONG, Group.NOW_FAILS})


class Placed(Protocol):
    """Whatever was measured on one release and device."""

    @property
    def torch(self) -> str: ...
    @property
    def device(self) -> str: ...


class Step(NamedTuple):
    """One transition of a variant or a probe, and the verdict that it leads to."""

    old: Placed
    new: Placed
    verdict: Verdict

    @property
    def release(self) -> str | None:
        """The later of the two releases. None if it is the build or the device that differs."""
        if self.old.torch == self.new.torch or self.old.device != self.new.device:
            return None
        return max(self.old.torch, self.new.torch, key=Version)


@dataclass(frozen=True)
class Pair:
    """One variant on both sides. A side that lacks the variant has None."""

    case: str
    variant: str
    old: Cell | None
    new: Cell | None

    @property
    def verdicts(self) -> tuple[Verdict | None, Verdict | None]:
        return self.old.verdict if self.old else None, self.new.verdict if self.new else None


@dataclass(frozen=True)
class Change:
    """One variant whose verdict, or whose valid answer, differs between two sheets."""

    group: Group
    old: Cell
    new: Cell
    steps: list[Step]
    """Each transition on the way from `old` to `new`. Behaviour is not monotonic."""

    @property
    def case(self) -> str:
        return self.new.case

    @property
    def variant(self) -> str:
        return self.new.variant

    @property
    def name(self) -> str:
        return f"{self.case}.{self.variant}"

    @property
    def verdicts(self) -> tuple[Verdict, Verdict]:
        return self.old.verdict, self.new.verdict


@dataclass(frozen=True)
class Comparison:
    """Every variant of two sheets, sorted by whether it changed from one to the other."""

    changes: list[Change]
    """Worst first."""
    failing_on_both: list[Pair]
    not_compared: list[Pair]
    unchanged: list[Pair]
    """Right on both sides, or valid and the same."""


def _is_known(cell: Cell) -> bool:
    """An exception that its case does not list is an `error`, yet the variant did raise."""
    if cell.verdict is Verdict.ERROR:
        return cell.observation.outcome is Outcome.RAISED and not cell.observation.reference
    return cell.verdict not in UNMEASURED


def _answer(cell: Cell) -> object:
    return [(t.name, t.error) for t in cell.observation.tensors if not t.right]


def _moved(old: Cell, new: Cell) -> bool:
    if old.verdict is new.verdict is Verdict.DIFFERS:
        # Two valid answers that both differ from `expected` may differ from each other too.
        return _answer(old) != _answer(new)
    return old.verdict is not new.verdict


def group_of(old: Verdict, new: Verdict) -> Group:
    if new in WRONG:
        return Group.NEW_WARNING if old is Verdict.SILENT_WRONG else Group.NOW_WRONG
    if old in WRONG:
        return Group.WAS_WRONG
    if new not in _VALID:
        # A leak still trained, so anything else that fails in its place is a step down.
        return Group.NOW_FAILS if old in _VALID | {Verdict.LEAKS} else Group.OTHER
    if old not in _VALID:
        return Group.OTHER
    if Verdict.DIFFERS in (old, new):
        return Group.CONVENTION
    return Group.NEW_WARNING if new is Verdict.WARNS else Group.OTHER


def on_the_way(old: Placed, new: Placed, history: Mapping[tuple[str, Version], T]) -> Iterator[T]:
    """The entries of `history`, keyed by device and release, on the way from `old` to `new`."""
    start, end = Version(old.torch), Version(new.torch)
    for device, release in sorted(history, reverse=end < start):
        if old.device == new.device == device and min(start, end) < release < max(start, end):
            yield history[device, release]


def _cells(sheet: Sheet) -> dict[tuple[str, str], Cell]:
    return {(cell.case, cell.variant): cell for cell in sheet.cells}


def _same_code(one: CaseRecord, other: CaseRecord) -> bool:
    return one.code == other.code != "" or one.agrees(other)


def between(old: Sheet, new: Sheet, history: Sequence[Sheet] = ()) -> Comparison:
    """`history`, such as `results.published()`, gives the releases in which things changed."""
    before, after = _cells(old), _cells(new)
    by_place = {sheet.order: sheet for sheet in history}
    middle = [(sheet, _cells(sheet)) for sheet in on_the_way(old, new, by_place)]
    result = Comparison([], [], [], [])
    for key in after | before:
        a, b, case = before.get(key), after.get(key), key[0]
        if (
            a is None
            or b is None
            or not (_is_known(a) and _is_known(b))
            or (Verdict.ERROR in (a.verdict, b.verdict) and a.verdict not in _VALID | WRONG)
            or not _same_code(old.cases[case], new.cases[case])
        ):
            result.not_compared.append(Pair(*key, a, b))
        elif _moved(a, b):
            alike = ((s.cases[case], cells[key]) for s, cells in middle if key in cells)
            known = (cell for record, cell in alike if _same_code(record, new.cases[case]))
            path = [a, *filter(_is_known, known), b]
            steps = [Step(x, y, y.verdict) for x, y in pairwise(path) if _moved(x, y)]
            result.changes.append(Change(group_of(a.verdict, b.verdict), a, b, steps))
        elif b.verdict in FAILING - _VALID:
            result.failing_on_both.append(Pair(*key, a, b))
        else:
            result.unchanged.append(Pair(*key, a, b))
    result.changes.sort(key=lambda change: change.group.rank)
    return result
