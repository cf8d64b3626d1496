"""Checking what Dynamo makes of a script's Python, by setting whole runs of it side by side.

A run in which Dynamo's graphs are not compiled makes the calls that an eager run makes. So the two
agree to the last bit, random draws included, unless a graph is wrong.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import msgspec

from gradmatrix.runner.scripts import Ending, Outcome, encodable
from gradmatrix.runner.sketches import Sketch, norm, relative_distance
from gradmatrix.worker.compiled.account import Difference, Lines, Stage, Way, differs
from gradmatrix.worker.script.unchecked import Part

TOOL = "gradmatrix.worker.compiled.tool"
Launch = Callable[[dict[str, Any]], Outcome]
"""Runs the script under `TOOL`, with these settings."""

_ALIKE, _APART, _APART_IN_HALF = 1e-4, 2e-3, 0.05
"""Shares of a tensor's norm. Past the first, two runs have drifted apart by rounding."""
_SAME_WEIGHTS = 1e-6


class _Event(msgspec.Struct, frozen=True):
    """A compiled function's results, the gradients of a backward call, or the weights of a step."""

    kind: str
    lines: Lines
    tensors: dict[str, Sketch]


class _Value(msgspec.Struct, frozen=True):
    """A tensor inside a compiled function. Only a graph knows the lines that made and used it."""

    event: int
    made: Lines
    used: Lines
    value: Sketch
    gradient: Sketch | None


class Report(msgspec.Struct, frozen=True):
    """What the worker recorded of compiled code in one run of a script."""

    called: bool = False
    events: list[_Event] = []
    values: list[_Value] = []
    differences: list[Difference] = []
    unchecked: list[Part] = []
    graphs: int = 0
    exact: bool = False
    in_half: bool = False


def report_of(outcome: Outcome) -> Report:
    return msgspec.convert(encodable((outcome.report or {}).get("compiled", {})), Report)


@dataclass(frozen=True)
class Examined:
    """Where a script's compiled code differs from eager mode, and what could not be checked."""

    differences: list[Difference] = field(default_factory=list)
    unchecked: list[Part] = field(default_factory=list)


def _share(one: _Event, other: _Event) -> float:
    if one.kind != other.kind:
        return math.inf
    # Where the true gradient is zero, what cancels in it is as large as the other gradients.
    least = 1e-2 * norm(*one.tensors.values(), *other.tensors.values())
    pairs = ((one.tensors.get(k), other.tensors.get(k)) for k in {*one.tensors, *other.tensors})
    share = max((relative_distance(a, b, least) for a, b in pairs), default=0.0)
    if one.kind == "weights":
        # From other weights on, nothing can be compared, and that is no fault.
        return 2 * _ALIKE if share > _SAME_WEIGHTS else 0.0
    return share


def _parting(one: Report, other: Report) -> tuple[int, float]:
    """The first event at which two runs are not alike, and by how much. That is 0 if all are."""
    shares = map(_share, one.events, other.events)
    count = min(len(one.events), len(other.events))
    return next(((n, share) for n, share in enumerate(shares) if share > _ALIKE), (count, 0.0))


def _fault(one: Report, other: Report, in_half: bool) -> tuple[int, float]:
    """Like `_parting`, but a loss that is only slightly off does not excuse its gradient.

    In half precision it does, since rounding alone may then move the gradient as far.
    """
    start, gap = _parting(one, other)
    if gap and not in_half:
        for n, (a, b) in enumerate(zip(one.events[start:], other.events[start:], strict=False)):
            if (share := _share(a, b)) > _APART:
                return start + n, share
            if a.kind != "call":
                break
    return start, gap


def _is_near(one: Sketch | None, other: Sketch | None) -> bool:
    return relative_distance(one, other) <= _APART


def _guilty_line(captured: Report, eager: Report, event: int) -> Lines:
    """That of the first value which eager mode lacks, or of the last use with another gradient."""
    passes = [n for n, each in enumerate(eager.events[:event]) if each.kind == "backward"]
    since = range(max(passes, default=-1) + 1, event + 1)
    known = defaultdict(list)
    for each in (each for each in eager.values if each.event in since):
        known[each.value.size].append(each)
    twins = [
        (each, [other for other in known[each.value.size] if _is_near(each.value, other.value)])
        for each in captured.values
        if each.event in since
    ]
    forward = [each.made for each, alike in twins if not alike]
    backward = [
        each.used
        for each, alike in reversed(twins)
        if alike and not any(_is_near(each.gradient, other.gradient) for other in alike)
    ]
    ordered = forward if eager.events[event].kind == "call" else backward + forward
    return next(filter(None, ordered), ())


def _difference(stage: Stage, eager: Report, event: int, share: float, cause: str) -> Difference:
    calls = [each.lines for each in eager.events[: event + 1] if each.kind == "call"]
    subject = "a result" if eager.events[event].kind == "call" else "a gradient"
    call = calls[-1] if calls else eager.events[event].lines
    return Difference(stage, min(share, 1.0), f"{differs(subject, share)} {cause}", call)


def _unchecked(first: Report, why: str) -> Examined:
    lines = first.events[0].lines
    what = f"Whether torch.compile traced this code rightly. {why}"
    return Examined(unchecked=[Part(what, *next(iter(lines), ()))])


def failure_of(outcome: Outcome, how: str) -> str:
    """Why a run that was made in this way did not take its steps. Empty if it did."""
    if outcome.error:
        first_line = str(outcome.error).partition("\n")[0]
        return f"{how}, the script fails with {first_line:.300}"
    return f"{how}, the script ran out of time." if outcome.ending is Ending.TIMEOUT else ""


def beyond_graphs(compiled: Outcome, run_eager: Callable[[], Outcome], launch: Launch) -> Examined:
    """What further runs add to the replays of the run as it is written."""
    first = report_of(compiled)
    if not first.called or compiled.error or not first.events:
        return Examined()
    uncompiled = run_eager()
    eager, apart = report_of(uncompiled), _APART_IN_HALF if first.in_half else _APART
    event, share = _parting(first, eager)
    if not share and len(first.events) == len(eager.events):
        return Examined()
    if why := failure_of(uncompiled, "Uncompiled"):
        return _unchecked(first, why)
    outcome = launch({"way": Way.CAPTURED, "closely": True})
    if why := failure_of(outcome, "With its graphs in eager mode"):
        return _unchecked(first, why)
    captured = report_of(outcome)
    early, gap = _fault(captured, eager, first.in_half)
    if gap > apart:
        again = report_of(launch({"way": Way.EAGER, "closely": True}))
        where, noise = _parting(again, eager)
        if where < early or (where == early and noise > gap / 10):
            why = "Two eager runs of the script differ too. Seed all that it draws, and try again."
            return _unchecked(first, why)
        found = _difference(Stage.DYNAMO, eager, early, gap, "The fault is in Dynamo.")
        line = _guilty_line(captured, again, early)
        return Examined([replace(found, lines=(line,) if line else ())])
    if first.exact and share > _APART_IN_HALF and early > event:
        cause = "Each graph is right by itself, but not as the script uses it."
        return Examined([_difference(Stage.USE, eager, event, share, cause)])
    return Examined()
