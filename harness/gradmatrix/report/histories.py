"""An operator's results over the releases, in rows of probes that fared alike."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby

from gradmatrix.corpus import modes
from gradmatrix.corpus.reviews import Review, Status
from gradmatrix.report import checks, table
from gradmatrix.results import timelines
from gradmatrix.results.sweeps import Sweep
from gradmatrix.results.timelines import Spot, State
from gradmatrix.verdict import Verdict
from gradmatrix.worker.modes.table import EAGER
from gradmatrix.worker.modes.table import NAMES as MODES
from gradmatrix.worker.probes.probe import NAMES, Outcome, Probe

Mark = tuple[Verdict, int]
"""A verdict, and how often the gradient has changed under that verdict."""


@dataclass(frozen=True)
class Row:
    """The probes of one check of an operator that fared alike on every release."""

    spots: list[Spot]
    states: list[State]
    """What became of the first spot on each release that was swept."""
    marks: list[Mark]
    releases: Sequence[str]
    """The releases that were swept or, in a mode other than eager, all that have the mode."""

    @property
    def failing(self) -> State | None:
        """The newest that has a failure, and one that torch does not announce if there is any."""
        found = [state for state in reversed(self.states) if state.failure]
        return min(found, key=lambda state: state.outcome is Outcome.DECLINED, default=None)

    @property
    def review(self) -> Review | None:
        return self.failing.review if self.failing else None

    @property
    def only_a_gap(self) -> bool:
        """Whether all it says is that torch did not offer a derivative, or does not yet."""
        ran = [state.outcome is Outcome.DECLINED for state in self.states if state.ran]
        declined = self.failing is not None and self.failing.outcome is Outcome.DECLINED
        return declined and ran == sorted(ran, reverse=True)

    @property
    def is_live(self) -> bool:
        """Whether it is a defect on the newest release."""
        review = self.states[-1].review
        return review is not None and review.status is Status.DEFECT

    @property
    def title(self) -> str:
        return checks.phrase(self.spots[0].check, *(spot.situation for spot in self.spots))

    @property
    def heading(self) -> str:
        return self.title[0].upper() + self.title[1:]

    @property
    def text(self) -> str:
        """Such as `1.4-1.9 ok, 1.10-2.16 silent-wrong`."""
        return ", ".join(f"{label} {verdict}" for label, verdict in self.spans())

    def spans(self) -> Iterator[tuple[str, Verdict]]:
        marks = {state.torch: mark for state, mark in zip(self.states, self.marks, strict=True)}
        runs = groupby(self.releases, key=lambda torch: marks.get(torch, (Verdict.NOT_RUN, 0)))
        for (verdict, changes), run in runs:
            yield table.stretches(run, self.releases), Verdict.DIFFERS if changes else verdict


@dataclass(frozen=True)
class History:
    """What the sweeps found of one operator on one device, over all releases and modes."""

    operator: str
    device: str
    releases: str
    """The releases on which the operator runs, as in `1.4, 1.8-2.16`."""
    probes: int
    """How many probes ran on the newest of those releases."""
    rows: list[Row]
    modes: dict[str, str]
    """The releases on which the operator ran, for each mode that it ran in."""

    @property
    def coverage(self) -> str:
        """Where it was swept in the other modes, and that it was not elsewhere."""
        ran = [f"{mode} on {where}" for mode, where in self.modes.items() if mode != EAGER]
        if not ran:
            return "It was not swept in any other mode."
        return f"Modes: {'; '.join(ran)}. Any other mode or release is not-run."


def _marks(states: Sequence[State]) -> list[Mark]:
    marks, last, changes = [], None, 0
    for state in states:
        if state.ran:
            if last is None or last.verdict is not state.verdict:
                changes = 0
            elif timelines.differs(last, state):
                changes += 1
            last = state
        marks.append((state.verdict, changes if state.ran else 0))
    return marks


def _includes(row: Row, other: Row) -> bool:
    pairs = zip(row.marks, other.marks, strict=True)
    alike = all(a == b or b[0] is Verdict.NOT_APPLICABLE for a, b in pairs)
    return alike and (row.spots[0].check, row.review) == (other.spots[0].check, other.review)


def _rows(operator: str, sweeps: Sequence[Sweep], every: Sequence[str]) -> list[Row]:
    """`sweeps` are of one mode."""
    single, mode = [], sweeps[0].mode
    offering = [torch for torch in every if modes.is_offered(mode, torch)]
    releases = [sweep.torch for sweep in sweeps] if mode == EAGER else offering
    for spot in timelines.spots(operator, sweeps):
        states = [timelines.state(sweep, spot) for sweep in sweeps]
        row = Row([spot], states, _marks(states), releases)
        if row.failing or any(changes for _, changes in row.marks):
            single.append(row)
    rows: list[Row] = []
    for row in sorted(single, key=lambda row: -sum(state.ran for state in row.states)):
        if wider := next((each for each in rows if _includes(each, row)), None):
            wider.spots.extend(row.spots)
        else:
            rows.append(row)
    return sorted(rows, key=lambda row: row.spots[0].slot)


def _history(operator: str, sweeps: Sequence[Sweep], every: Sequence[str]) -> History:
    """`sweeps` have this operator, and `every` lists all swept releases of their one device."""
    rows, ran = [], {}
    for mode in (name for name in MODES if any(sweep.mode == name for sweep in sweeps)):
        own = [sweep for sweep in sweeps if sweep.mode == mode]
        own = timelines.comparable(operator, own, own[-1])
        rows += _rows(operator, own, every)
        if counts := {sweep.torch: n for sweep in own if (n := sweep.operators[operator].probes)}:
            ran[mode] = counts
    rows.sort(key=lambda row: (not row.is_live, row.only_a_gap))
    where = {mode: table.stretches(counts, every) for mode, counts in ran.items()}
    running = [torch for torch in every if any(torch in counts for counts in ran.values())]
    probes = sum(counts.get(running[-1], 0) for counts in ran.values())
    releases = table.stretches(running, every)
    return History(operator, sweeps[-1].device, releases, probes, rows, where)


def of_all(sweeps: Sequence[Sweep]) -> Iterator[History]:
    """`sweeps` are in their order."""
    releases = {device: table.releases(sweeps, device) for device in {s.device for s in sweeps}}
    for operator in sorted({name for sweep in sweeps for name in sweep.operators}):
        having = (sweep for sweep in sweeps if operator in sweep.operators)
        for device, run in groupby(having, key=lambda sweep: sweep.device):
            yield _history(operator, list(run), releases[device])


def call_lines(probe: Probe) -> list[str]:
    """The call, and then what each of its tensors is."""
    lines = [probe.call]
    for name, each in zip(NAMES, probe.inputs, strict=False):
        lines.append(f"{name} = {each.source}{'.requires_grad_()' if each.wanted else ''}")
    if probe.incoming:
        lines.append(f"# the incoming gradient is {probe.incoming[0].replace('_', ' ')}")
    return lines
