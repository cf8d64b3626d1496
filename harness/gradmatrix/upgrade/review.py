"""An upgrade's changes, joined with the cases, the project's hits and the accepted file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby

from packaging.version import Version

from gradmatrix.corpus.case import Case, role
from gradmatrix.report import evidence, table
from gradmatrix.report.evidence import counted
from gradmatrix.results import Cell, Sheet
from gradmatrix.upgrade.accepted import Rule
from gradmatrix.upgrade.changes import REGRESSIONS, Change, Comparison, Group, Pair
from gradmatrix.upgrade.scan import Place, Scan
from gradmatrix.verdict import FAILING, RIGHT, WRONG, Verdict

HEADINGS = {
    Group.NOW_WRONG: "Now silently wrong: mend these before you switch",
    Group.NOW_FAILS: "Now raises, crashes or leaks",
    Group.CONVENTION: "A convention changed: the gradient is valid, but not the same",
    Group.WAS_WRONG: "Was silently wrong, now raises or is right: your old results are suspect",
    Group.NEW_WARNING: "New warnings",
    Group.OTHER: "Mended, or failing in another way",
}


class Reach(IntEnum):
    """How much of a case's `apis` the project uses."""

    ALL = 0
    PART = 1
    NONE = 2


SECTIONS = {
    Reach.ALL: "May apply to this project",
    Reach.PART: "Less likely: only a part of what the case needs was found",
    Reach.NONE: "No use was found, though a library that you call may have one",
}


@dataclass(frozen=True)
class Gate:
    """Which changes end in exit status 1."""

    strict: bool = False
    only_project: bool = False
    accepted: Sequence[Rule] = ()


@dataclass(frozen=True)
class Entry:
    """The changes of one case that fall in one group."""

    case: Case
    group: Group
    changes: list[Change]
    reach: Reach
    places: list[Place]


@dataclass(frozen=True)
class Review:
    old: Sheet
    new: Sheet
    measured: list[str]
    """The sides that were measured now."""
    releases: list[str]
    """Both sides, and every published one."""
    cases: Mapping[str, Case]
    comparison: Comparison
    scan: Scan | None = None
    gate: Gate = field(default_factory=Gate)

    @property
    def title(self) -> str:
        old, new = self.old, self.new
        device = f" on {old.device}" if old.device != new.device else ""
        return f"torch {old.torch}{device} -> {new.torch} on {new.device}"

    def reach(self, case: str) -> tuple[Reach, list[Place]]:
        if self.scan is None or not self.cases[case].settings.apis:
            return Reach.ALL, []
        if case in self.scan.hits:
            return Reach.ALL, self.scan.hits[case]
        places = self.scan.partial.get(case, [])
        return Reach.PART if places else Reach.NONE, places

    def is_accepted(self, change: Change) -> bool:
        return any(rule.covers(change) for rule in self.gate.accepted)

    def blocks(self, change: Change) -> bool:
        groups = set(Group) - {Group.OTHER} if self.gate.strict else REGRESSIONS
        unseen = self.gate.only_project and self.reach(change.case)[0] is not Reach.ALL
        return change.group in groups and not unseen and not self.is_accepted(change)

    @property
    def blocking(self) -> list[Change]:
        return list(filter(self.blocks, self.comparison.changes))

    @property
    def faulty(self) -> list[Cell]:
        """Cells whose case is in error, which must not pass for "no change"."""
        waived = {rule.case for rule in self.gate.accepted if rule.old is None}
        pairs = (pair for pair in self.comparison.not_compared if pair.case not in waived)
        return [c for p in pairs for c in (p.old, p.new) if c and c.verdict is Verdict.ERROR]


def entries(review: Review) -> list[Entry]:
    """What may apply first, then the worst, then the commonest."""
    grouped = defaultdict(list)
    for change in review.comparison.changes:
        grouped[change.case, change.group].append(change)
    found = [
        Entry(review.cases[case], group, changes, *review.reach(case))
        for (case, group), changes in grouped.items()
    ]
    return sorted(
        found,
        key=lambda e: (
            e.reach,
            list(Group).index(e.group),
            role(e.changes[0].variant) != "broken",
            -e.case.settings.common,
        ),
    )


def sections(review: Review) -> Iterator[tuple[Reach, list[tuple[Group, list[Entry]]]]]:
    for reach, within in groupby(entries(review), key=lambda entry: entry.reach):
        yield reach, [(group, list(each)) for group, each in groupby(within, lambda e: e.group)]


def release_of(step: tuple[Cell, Cell]) -> str:
    """The first measured release that has the newer behaviour."""
    return max((cell.torch for cell in step), key=Version)


def _when(review: Review, step: tuple[Cell, Cell]) -> str:
    before, after = step
    if before.device != after.device:
        return f"on {after.device}"
    if before.torch == after.torch:
        return "in the new build"
    short = table.labels(review.releases)
    first, second = (review.releases.index(cell.torch) for cell in step)
    if abs(first - second) > 1:
        return f"between {short[before.torch]} and {short[after.torch]}"
    return f"{'in' if first < second else 'before'} {short[release_of(step)]}"


def story(review: Review, change: Change) -> str:
    """Such as `ok -> raises in 1.7 -> warns in 1.8`."""
    steps = (f"{step[1].verdict} {_when(review, step)}" for step in change.steps)
    text = " -> ".join([str(change.old.verdict), *steps])
    return text + (" (accepted)" if review.is_accepted(change) else "")


def proof(entry: Entry) -> Iterator[tuple[str, str]]:
    """By release: what the first variant gives on each side where it is not plainly right."""
    change = entry.changes[0]
    for cell in (change.old, change.new):
        lines = evidence.lines(cell, limit=110)
        numbers = [line for line in lines if ": got " in line and cell.verdict in WRONG]
        warning = cell is change.new and entry.group is Group.NEW_WARNING
        if lines:
            yield cell.torch, lines[0] if warning or not numbers else numbers[0]


def _variants(review: Review, case: Case, wanted: str) -> Iterator[Cell]:
    for cell in review.new.cells:
        if cell.case == case.id and role(cell.variant) == wanted and cell.variant in case.variants:
            yield cell


def fixes(review: Review, case: Case) -> list[str]:
    """Those that are right on the new side, then those that it is too old for."""
    found = []
    for cell in sorted(_variants(review, case, "fixed"), key=lambda c: c.verdict not in RIGHT):
        summary = case.variants[cell.variant] or cell.variant
        if cell.verdict in RIGHT:
            found.append(summary)
        elif cell.verdict is Verdict.NOT_APPLICABLE:
            found.append(f"{summary} ({cell.reason})")
    return found


def traps(review: Review, case: Case) -> list[str]:
    return [
        f"{case.variants[cell.variant] or cell.variant} ({cell.verdict} on {cell.torch})"
        for cell in _variants(review, case, "tempting")
        if cell.verdict in FAILING
    ]


def standing(review: Review) -> list[tuple[Case, str, list[Place]]]:
    """Failures that are no measured change, but that the project may meet on the new side."""
    comparison, found = review.comparison, {}
    listed = {change.case for change in comparison.changes}
    for pair in (*comparison.failing_on_both, *comparison.not_compared):
        places = review.scan.hits.get(pair.case) if review.scan else None
        fails = pair.new and pair.new.verdict in FAILING and role(pair.variant) == "broken"
        if places and pair.new and fails and pair.case not in listed and pair.case not in found:
            alike = pair.old and pair.old.verdict is pair.new.verdict
            state = f"{pair.new.verdict} on {'both' if alike else pair.new.torch}"
            found[pair.case] = (review.cases[pair.case], state, places)
    return sorted(found.values(), key=lambda item: (-item[0].settings.common, len(item[2])))


def why_not(pair: Pair) -> str:
    for cell in (pair.old, pair.new):
        if cell is None:
            return "not measured on one side"
        if cell.verdict in (Verdict.NOT_APPLICABLE, Verdict.NOT_RUN, Verdict.ERROR):
            return f"{cell.verdict} on {cell.torch} {cell.device}: {cell.reason}"
    return "the two sides measured different versions of the case file"


def totals(review: Review) -> Iterator[str]:
    comparison = review.comparison
    changed = len({change.case for change in comparison.changes})
    wrong = sum(1 for pair in comparison.failing_on_both if pair.new and pair.new.verdict in WRONG)
    born = sum(1 for pair in comparison.not_compared if pair.new and pair.new.verdict in FAILING)
    yield f"Changed: {counted(len(comparison.changes), 'variant')}, in {counted(changed, 'case')}."
    yield (
        f"Wrong on both sides: {wrong}. Failing in another way on both: "
        f"{len(comparison.failing_on_both) - wrong}. Right on both: {len(comparison.unchanged)}."
    )
    yield f"Could not be compared: {len(comparison.not_compared)}" + (
        f", with {born} of them failing on {review.new.torch}." if born else "."
    )
    qualified = [pair.new for pair in comparison.unchanged if pair.new and pair.new.reason]
    for cell in qualified[:5]:
        yield f"Counted as right, with a reservation: {cell.name}: {cell.reason}."
    for cell in review.faulty[:5]:
        yield f"In error: {cell.name}: {cell.reason}"
    if accepted := sum(map(review.is_accepted, comparison.changes)):
        yield f"Accepted: {counted(accepted, 'change')}."
    rules = review.gate.accepted
    if idle := [str(r.line) for r in rules if not any(map(r.covers, comparison.changes))]:
        yield f"Lines of the accepted file that match no change here: {', '.join(idle)}."


def conclusion(review: Review) -> str:
    noun = "change" if review.gate.strict else "regression"
    if review.blocking:
        return (
            f"{counted(len(review.blocking), noun)} to act on. To pass those that do not concern "
            "you, add --accepted FILE to the command, and run it once with --accept."
        )
    return (
        f"No {noun} is left to act on among the cases compared. They are known failures only: "
        "`gradmatrix compare` measures your own script."
    )


def origin(review: Review) -> str:
    text = "From published results."
    if review.measured:
        text = f"Measured here: {' and '.join(review.measured)}."
    if review.scan:
        text += f" Scanned {counted(review.scan.files, 'file')}."
    return text
