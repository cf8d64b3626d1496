"""The changed calls and the wrong compiled code of a script, as what cases are made of."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.replays import Answer
from gradmatrix.runner.supply import Interpreter
from gradmatrix.shrinking import suspects
from gradmatrix.shrinking.suspects import Suspect
from gradmatrix.tools.upgrade.script.check import Check
from gradmatrix.tools.upgrade.script.judge import judge
from gradmatrix.tools.upgrade.script.regions import place_of
from gradmatrix.verdict import Verdict
from gradmatrix.worker.calls import layout
from gradmatrix.worker.drafts.spelling import Piece


def folder_of(guard: Guard, at: Interpreter) -> Path:
    """Where a run on this side leaves its drafts."""
    folder = guard.shared / f"drafts-{at.target.name}"
    folder.mkdir(exist_ok=True)
    return folder


def _change(right: Answer, failing: Answer) -> object:
    """The sizes in an error's message change as the call is shrunk."""
    difference = judge(right, failing) if right.stage == "done" else None
    if difference is None or difference.verdicts[0] is not Verdict.OK:
        return None
    return difference.verdicts, failing.stage, re.sub(r"\d+", "", failing.error)[:60]


def of_check(guard: Guard, check: Check) -> Iterator[Suspect]:
    old, new = check.sides
    # The probes of the check have had their credentials hidden, and these have not.
    folder = check.recording.folder
    stored = {(each.call, each.derivative): each for each in layout.probes(folder)}
    for call in (call for call in check.calls if call.compiled is None):
        probe, (before, after) = call.probe, call.verdicts
        failing, right, verdict = (old, new, before) if after is Verdict.OK else (new, old, after)
        place, pieces = probe.origin.place, [Piece(stored[probe.call, probe.derivative])]
        yield Suspect(call.case, place, failing, folder, pieces, "", right, _change, verdict)
    regions = check.regions
    for side, differences in ((new, [*regions.new, *regions.both]), (old, regions.old)):
        saved = {each.at: each for each in suspects.saved(guard, folder_of(guard, side.at), side)}
        for line in map(place_of, differences):
            yield saved.get(line) or suspects.of_tracing(line, side)
