"""An upgrade's changes, joined with the cases, the project's hits and the accepted file."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from itertools import groupby

from packaging.version import Version

from gradmatrix.corpus.case import Case, role
from gradmatrix.files import some
from gradmatrix.report import evidence, remedies, table
from gradmatrix.report.evidence import counted
from gradmatrix.results import Cell, Sheet
from gradmatrix.results.changes import REGRESSIONS, Change, Comparison, Group, Pair
from gradmatrix.scan.project import Place, Scan
from gradmatrix.tools.upgrade.accepted import AnyChange, Rule
from gradmatrix.tools.upgrade.operators import Operators, Shift
from gradmatrix.tools.upgrade.script import check, known
from gradmatrix.tools.upgrade.script.check import Call, Check
from gradmatrix.tools.upgrade.script.start import Start
from gradmatrix.verdict import FAILING, WRONG, Verdict
from gradmatrix.worker.script import unchecked
from gradmatrix.worker.script.unchecked import Part

HEADINGS = {
    Group.NOW_WRONG: "Now silently wrong: mend these before you switch",
    Group.NOW_FAILS: "Now raises, crashes or leaks",
    Group.CONVENTION: "A convention changed: another valid gradient, or a known limit of torch",
    Group.WAS_WRONG: "Was silently wrong, now raises or is right: your old results are suspect",
    Group.NEW_WARNING: "New warnings",
    Group.OTHER: "Mended, or failing in another way",
}


class Reach(IntEnum):
    """How much of what a change needs was found in the user's code."""

    ALL = 0
    PART = 1
    NONE = 2


SECTIONS = {
    Reach.ALL: "May apply to this project",
    Reach.PART: "Less likely: the source alone cannot tell",
    Reach.NONE: "No use was found, though a library that you call may have one",
}


@dataclass(frozen=True)
class Gate:
    """What ends in an exit status other than 0."""

    strict: bool = False
    only_project: bool = False
    accepted: Sequence[Rule] = ()
    allow_unchecked: bool = False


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
    operators: Operators = field(default_factory=Operators)
    script: Check | None = None
    of_machine: Sequence[Change | Shift] = ()
    """Where a release differs from its own published results, because of this machine."""
    unconfirmed: Sequence[Part] = ()
    devices: tuple[str, str] = ("cpu", "cpu")
    """Of the two sides. With any other than the CPU and CUDA, the sheets are the CPU's."""

    @property
    def catalogue(self) -> list[Change | Shift]:
        return [*self.comparison.changes, *self.operators.shifts]

    @property
    def calls(self) -> list[Call]:
        return self.script.calls if self.script else []

    @property
    def changes(self) -> list[AnyChange]:
        start = [self.script.start] if self.script and self.script.start.failure else []
        return [*start, *self.calls, *self.catalogue]

    @property
    def unchecked(self) -> list[Part]:
        unread = (
            Part(f"It was not scanned: {each.reason}.", each.file, each.line or 0)
            for each in (self.scan.unreadable if self.scan else ())
        )
        script = self.script
        of_script = [*script.unseen, *(each.part for each in script.not_replayed)] if script else []
        return [*of_script, *unread, *self.unconfirmed]

    @property
    def status(self) -> int:
        found, failed = self.blocking or self.faulty, self.script and self.script.recording.problem
        return unchecked.exit_status(
            bool(found), bool(failed), bool(self.unchecked), self.gate.allow_unchecked
        )

    def precedent(self, call: Call) -> tuple[Shift | None, Case | None]:
        """The same change in the sweep, and the case that teaches it."""
        shift = known.shift_of(call, self.operators.shifts)
        changed = {change.case for change in self.comparison.changes}
        return shift, self.cases.get(known.lesson_of(call, shift, changed) or "")

    @property
    def title(self) -> str:
        old, new = self.devices
        device = f" on {old}" if old != new else ""
        return f"torch {self.old.torch}{device} -> {self.new.torch} on {new}"

    def _reach(self, sought: str) -> tuple[Reach, list[Place]]:
        if self.scan is None or sought not in self.scan.sought:
            return Reach.ALL, []
        if sought in self.scan.hits:
            return Reach.ALL, self.scan.hits[sought]
        places = self.scan.partial.get(sought, [])
        return Reach.PART if places else Reach.NONE, places

    def reach(self, change: Change | Shift) -> tuple[Reach, list[Place]]:
        sought = [c.spot.id for c in change.changes] if isinstance(change, Shift) else [change.case]
        reach, places = min(map(self._reach, sought), key=lambda found: found[0])
        stepped = self.script.recording.report.optimizers if self.script else {}
        if isinstance(change, Shift) and change.variant in stepped.get(change.case, ()):
            # A library may have made the optimizer, in no source that was read.
            reach = min(reach, Reach.PART)
        return reach, places

    def is_shown(self, change: Change | Shift) -> bool:
        """Whether it is part of the answer, and not only of the catalogue that `--all` gives."""
        return self.reach(change)[0] is not Reach.NONE or self.blocks(change)

    def is_accepted(self, change: AnyChange) -> bool:
        return any(rule.covers(change) for rule in self.gate.accepted)

    def blocks(self, change: AnyChange) -> bool:
        groups = check.REGRESSIONS if isinstance(change, Call) else REGRESSIONS
        if change.group not in (set(Group) - {Group.OTHER} if self.gate.strict else groups):
            return False
        if isinstance(change, Call | Start) or not (self.gate.only_project or self.script):
            return not self.is_accepted(change)
        # Source cannot show the values that an operator gets, so calling it is enough.
        called = isinstance(change, Shift) and self.gate.only_project
        enough = Reach.PART if called else Reach.ALL
        return self.reach(change)[0] <= enough and not self.is_accepted(change)

    @property
    def blocking(self) -> list[AnyChange]:
        return list(filter(self.blocks, self.changes))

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
        Entry(review.cases[case], group, changes, *review.reach(changes[0]))
        for (case, group), changes in grouped.items()
    ]
    return sorted(
        found,
        key=lambda e: (
            e.reach,
            list(Group).index(e.group),
            role(e.changes[0].variant) != "broken",
            -e.case.hints.common,
        ),
    )


def sections(
    review: Review, everything: bool
) -> Iterator[tuple[Reach, list[tuple[Group, list[Entry]]]]]:
    shown = (e for e in entries(review) if everything or any(map(review.is_shown, e.changes)))
    for reach, within in groupby(shown, key=lambda entry: entry.reach):
        yield reach, [(group, list(each)) for group, each in groupby(within, lambda e: e.group)]


def release_of(step: tuple[Cell, Cell]) -> str:
    """The first measured release that has the newer behaviour."""
    return max((cell.torch for cell in step), key=Version)


def story(review: Review, change: Change) -> str:
    """Such as `ok -> raises in 1.7 -> warns in 1.8`."""
    steps = (f"{step[1].verdict} {table.when(*step, review.releases)}" for step in change.steps)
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


def fixes(review: Review, case: Case) -> list[str]:
    found = []
    for fix in remedies.fixes(case, remedies.rows_of(case, [review.new])):
        needs = (f" ({cell.reason})" for cell in fix.cells({Verdict.NOT_APPLICABLE}))
        found.append((fix.summary or fix.variant) + "".join(needs))
    return found


def traps(review: Review, case: Case) -> list[str]:
    return [
        f"{trap.summary or trap.variant} ({cell.verdict} on {cell.torch})"
        for trap in remedies.traps(case, remedies.rows_of(case, [review.new]))
        for cell in trap.cells(FAILING)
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
    return sorted(found.values(), key=lambda item: (-item[0].hints.common, len(item[2])))


def why_not(pair: Pair) -> str:
    for cell in (pair.old, pair.new):
        if cell is None:
            return "not measured on one side"
        if cell.verdict in (Verdict.NOT_APPLICABLE, Verdict.NOT_RUN, Verdict.ERROR):
            return f"{cell.verdict} on {cell.torch} {cell.device}: {cell.reason}"
    return "the two sides measured different versions of the case file"


def _counts(review: Review) -> Iterator[str]:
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
    swept = review.operators
    if swept.compared or swept.not_compared:
        shifted = len({shift.case for shift in swept.shifts})
        yield (
            f"Operators: {shifted} changed, of {swept.compared} that were compared. "
            f"Could not be compared: {len(swept.not_compared)}."
        )
    qualified = [pair.new for pair in comparison.unchanged if pair.new and pair.new.reason]
    for cell in qualified[:5]:
        yield f"Counted as right, with a reservation: {cell.name}: {cell.reason}."


def totals(review: Review, everything: bool = False) -> Iterator[str]:
    if everything or not review.script:
        yield from _counts(review)
    yield from of_machine(review)
    if not everything and (hidden := {c.case for c in review.catalogue if not review.is_shown(c)}):
        yield f"No use was found of {counted(len(hidden), 'other known change')}. --all lists them."
    for cell in review.faulty[:5]:
        yield f"In error: {cell.name}: {cell.reason}"
    if accepted := sum(map(review.is_accepted, review.changes)):
        yield f"Accepted: {counted(accepted, 'change')}."
    rules = review.gate.accepted
    if idle := [str(r.line) for r in rules if not any(map(r.covers, review.changes))]:
        yield f"Lines of the accepted file that match no change here: {', '.join(idle)}."


def of_machine(review: Review) -> Iterator[str]:
    faults = dict.fromkeys(each.name for each in review.of_machine if each.group in REGRESSIONS)
    if faults:
        yield (
            "These fail with this machine's kernels, and not in the published results of the same "
            f"release, so they are no change in torch: {some(list(faults), 10)}."
        )
    if others := {each.name for each in review.of_machine} - faults.keys():
        yield f"{counted(len(others), 'difference')} came from the machine, and not from torch."


def conclusion(review: Review) -> str:
    noun = "change" if review.gate.strict else "regression"
    blocking = review.blocking
    known = [each for each in blocking if isinstance(each, Change | Shift)]
    unseen = known == blocking and all(review.reach(c)[0] is not Reach.ALL for c in known)
    if blocking and unseen and not review.gate.only_project:
        unsure = sum(review.reach(each)[0] is Reach.PART for each in known)
        return (
            f"The check fails on {counted(len(known), f'known {noun}')}, though none was found in "
            f"your project{f' (the source alone cannot tell for {unsure})' * bool(unsure)}. "
            "Add --only-project to fail only on those that your code may meet."
        )
    if blocking:
        return (
            f"{counted(len(blocking), noun)} to act on. To pass those that do not concern "
            "you, add --accepted FILE to the command, and run it once with --accept."
        )
    if review.script and review.script.recording.problem:
        return f"No {noun} was found, but the script did not take its steps."
    if review.status == 2:
        return f"No {noun} was found. {unchecked.ADVICE}"
    if review.script:
        return f"No {noun} is left to act on in what was checked."
    return (
        f"No {noun} is left to act on among the cases and operators compared. They are small "
        "calls only: `--script` and `gradmatrix compare` measure your own script."
    )


def origin(review: Review) -> str:
    if review.measured:
        return f"The known changes were measured here: {' and '.join(review.measured)}."
    return "The known changes are from published results."
