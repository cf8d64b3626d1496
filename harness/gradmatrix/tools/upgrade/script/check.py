"""The calls of a recording that change between two sides."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from gradmatrix.credentials import hidden
from gradmatrix.results.changes import Group
from gradmatrix.runner.replays import Answer, replay
from gradmatrix.shrinking.suspects import Written
from gradmatrix.shrinking.trials import Side
from gradmatrix.tools.upgrade.script import judge
from gradmatrix.tools.upgrade.script.judge import Difference
from gradmatrix.tools.upgrade.script.recording import Recording
from gradmatrix.tools.upgrade.script.regions import Regions, place_of
from gradmatrix.tools.upgrade.script.start import Start
from gradmatrix.verdict import Verdict
from gradmatrix.worker.calls.layout import LeftOut, Origin, Probe
from gradmatrix.worker.compiled import account
from gradmatrix.worker.script.unchecked import Part

VARIANT = "call"
REGRESSIONS = frozenset({Group.NOW_WRONG, Group.NOW_FAILS, Group.CONVENTION})
"""A changed convention counts here, since the script was seen to depend on it."""


@dataclass(frozen=True)
class Call:
    """The probes of one operator, on one line, that changed in one way."""

    probe: Probe
    difference: Difference
    modules: list[str]
    compiled: account.Difference | None = None
    """How it differs from eager mode, if it is compiled code that changed."""

    variant = VARIANT

    @property
    def case(self) -> str:
        """The operator's name. The accepted file matches on this, `variant` and `verdicts`."""
        return self.probe.operator.removesuffix(".__get__")

    @property
    def name(self) -> str:
        return f"{self.case}:{self.variant}"

    @property
    def group(self) -> Group:
        return self.difference.group

    @property
    def verdicts(self) -> tuple[Verdict, Verdict]:
        return self.difference.verdicts


@dataclass(frozen=True)
class Check:
    """All that `upgrade --script` found by recording a script and replaying it on both sides."""

    recording: Recording
    start: Start
    calls: list[Call]
    absorbed: list[Probe]
    """The calls whose gradients differ only in what never reaches a parameter."""
    replayed: list[Probe]
    not_replayed: list[LeftOut]
    sides: Sequence[Side]
    """The old and the new one."""
    regions: Regions
    files: dict[str, Any] = field(default_factory=dict)
    """The JSON fields that say how the user's files were guarded."""
    written: list[Written] | None = None
    """What became of each call as a case, if cases were asked for."""

    @property
    def unseen(self) -> list[Part]:
        """What was not checked, apart from the single calls that were not replayed."""
        report = self.recording.report
        devices = sorted(set(report.devices) - {"cpu", *(side.device for side in self.sides)})
        return [
            *filter(None, [self.start.unchecked]),
            *report.unchecked,
            *self.regions.unchecked,
            *self.recording.outcome.others,
            *(Part(f"The script's kernels on {device}. See --device.") for device in devices),
        ]


def _both(
    sides: Sequence[Side], folder: Path, numbers: Sequence[int], closely: bool, seconds: float
) -> dict[int, tuple[Answer, Answer]]:
    pool = ThreadPoolExecutor()
    try:
        old, new = pool.map(
            lambda s: replay(s.at, s.device, folder, numbers, closely, seconds), sides
        )
    finally:
        # After Ctrl-C, the workers end with this process.
        pool.shutdown(wait=False)
    return {number: (old[number], new[number]) for number in numbers}


def _grouped(found: Sequence[tuple[Probe, Difference]]) -> list[Call]:
    """Each is shown by its lowest derivative, where it changes most."""
    alike = defaultdict(list)
    for probe, difference in found:
        key = (probe.operator, probe.origin.place, probe.origin.library, difference.group)
        alike[key].append((probe, difference))
    return [
        Call(
            *min(each, key=lambda pair: (len(pair[0].derivative), -(pair[1].error or 0))),
            list(dict.fromkeys(probe.origin.module for probe, _ in each if probe.origin.module)),
        )
        for each in alike.values()
    ]


def _compiled(found: account.Difference, is_new: bool) -> Call:
    place = place_of(found)
    probe = Probe("torch.compile", "cpu", step=1, origin=Origin([place] if place else []))
    group, verdicts = judge.sided((not is_new, is_new))
    difference = Difference(group, verdicts, found.share, agree="old" if is_new else "new")
    return Call(probe, difference, [], found)


def check(
    recording: Recording, start: Start, regions: Regions, sides: Sequence[Side], seconds: float
) -> Check:
    answers = _both(sides, recording.folder, range(len(recording.probes)), False, seconds)
    doubtful = [number for number, pair in answers.items() if judge.is_doubtful(*pair)]
    for number, close in _both(sides, recording.folder, doubtful, True, seconds).items():
        # If only the close look itself failed, the first answers stand.
        if all(answer.stage == "done" for answer in close):
            answers[number] = close
    labels = [f"torch {side.at.target}" for side in sides]
    moved = sides[0].device != sides[1].device
    found, replayed, left_out = [], [], list(recording.report.left_out)
    for probe, pair in zip(recording.probes, answers.values(), strict=True):
        if reason := judge.why_not(probe, pair, labels, moved):
            left_out.append(LeftOut(probe.operator, hidden(reason), probe.origin.place))
            continue
        replayed.append(probe)
        if difference := judge.judge(*pair):
            found.append((probe, difference))
    calls = _grouped([pair for pair in found if not pair[1].absorbed])
    shown = {(call.probe.operator, call.probe.origin.place) for call in calls}
    absorbed = {at: p for p, _ in found if (at := (p.operator, p.origin.place)) not in shown}
    calls += [_compiled(each, each in regions.new) for each in (*regions.new, *regions.old)]
    calls.sort(key=lambda call: call.group.rank)
    missed = list(dict.fromkeys(left_out))
    return Check(recording, start, calls, [*absorbed.values()], replayed, missed, sides, regions)
