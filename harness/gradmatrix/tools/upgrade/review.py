"""An upgrade's changes, joined with the cases, the project's hits and the accepted file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from gradmatrix.corpus.case import Case
from gradmatrix.corpus.modes import is_program
from gradmatrix.results import Cell, Sheet
from gradmatrix.results.changes import REGRESSIONS, Change, Comparison, Group
from gradmatrix.scan.project import Place, Scan
from gradmatrix.tools.upgrade.accepted import AnyChange, Rule
from gradmatrix.tools.upgrade.operators import Operators, Shift
from gradmatrix.tools.upgrade.script import check, known
from gradmatrix.tools.upgrade.script.check import Call, Check
from gradmatrix.tools.upgrade.script.start import Start
from gradmatrix.verdict import Verdict
from gradmatrix.worker.script import unchecked
from gradmatrix.worker.script.unchecked import Part


class Reach(IntEnum):
    """How much of what a change needs was found in the user's code."""

    ALL = 0
    PART = 1
    NONE = 2


@dataclass(frozen=True)
class Gate:
    """What ends in an exit status other than 0."""

    strict: bool
    only_project: bool
    accepted: Sequence[Rule]
    allow_unchecked: bool


@dataclass(frozen=True)
class Review:
    """All that is known of one upgrade, and the rules that make an exit status of it."""

    old: Sheet
    new: Sheet
    measured: list[str]
    """The sides that were measured now."""
    releases: list[str]
    """Both sides, and every published one."""
    cases: Mapping[str, Case]
    comparison: Comparison
    scan: Scan | None
    gate: Gate
    operators: Operators
    script: Check | None
    of_machine: Sequence[Change | Shift]
    """Where a release differs from its own published results, because of this machine."""
    unconfirmed: Sequence[Part]
    devices: tuple[str, str]
    """The two sides' devices. For any other than the CPU and CUDA, the sheets are the CPU's."""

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

    def _found(self, sought: str) -> tuple[Reach, list[Place]]:
        if self.scan is None or sought not in self.scan.sought:
            return Reach.ALL, []
        if sought in self.scan.hits:
            return Reach.ALL, self.scan.hits[sought]
        places = self.scan.partial.get(sought, [])
        return Reach.PART if places else Reach.NONE, places

    def _surest(self, change: Change | Shift) -> tuple[Reach, list[Place]]:
        sought = [c.spot.id for c in change.changes] if isinstance(change, Shift) else [change.case]
        return min(map(self._found, sought), key=lambda found: found[0])

    def places(self, change: Change | Shift) -> list[Place]:
        return self._surest(change)[1]

    def reach(self, change: Change | Shift) -> Reach:
        reach, _ = self._surest(change)
        stepped = self.script.recording.report.optimizers if self.script else {}
        if isinstance(change, Shift) and change.variant in stepped.get(change.case, ()):
            # A library may have made the optimizer, in no source that was read.
            return min(reach, Reach.PART)
        return reach

    def is_shown(self, change: Change | Shift) -> bool:
        """Whether it is part of the answer, and not only of the catalogue that `--all` gives."""
        return self.reach(change) is not Reach.NONE or self.blocks(change)

    def is_accepted(self, change: AnyChange) -> bool:
        return any(rule.covers(change) for rule in self.gate.accepted)

    def if_accepted(self, change: AnyChange) -> str:
        """What is added to the story of a change, if it is an accepted one."""
        return " (accepted)" if self.is_accepted(change) else ""

    def blocks(self, change: AnyChange) -> bool:
        groups = check.REGRESSIONS if isinstance(change, Call) else REGRESSIONS
        if change.group not in (set(Group) - {Group.OTHER} if self.gate.strict else groups):
            return False
        if self.is_accepted(change):
            return False
        if isinstance(change, Call | Start) or not (self.gate.only_project or self.script):
            return True
        if isinstance(change, Shift) and self.gate.only_project and not is_program(change.case):
            # Source cannot show the values that an operator gets, so calling it is enough.
            return self.reach(change) is not Reach.NONE
        return self.reach(change) is Reach.ALL

    @property
    def blocking(self) -> list[AnyChange]:
        return list(filter(self.blocks, self.changes))

    @property
    def faulty(self) -> list[Cell]:
        """Cells whose case is in error, which must not pass for "no change"."""
        waivers = [rule for rule in self.gate.accepted if rule.old is None]
        pairs = (p for p in self.comparison.not_compared if not any(w.covers(p) for w in waivers))
        return [c for p in pairs for c in (p.old, p.new) if c and c.verdict is Verdict.ERROR]
