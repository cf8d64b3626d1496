"""Joining what a script was seen to do with what the corpus and the sweep know."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from os.path import realpath

from gradmatrix.corpus import reviews
from gradmatrix.scan.project import Place, Scan
from gradmatrix.tools.upgrade.operators import Shift
from gradmatrix.tools.upgrade.script.check import Call, Check
from gradmatrix.worker.modes.table import EAGER, MODES, mode_of

CHECKS = {
    "r": "reverse",
    "c": "create-graph",
    "d": "forward",
    "J": "forward",
    "rr": "second",
    "rrr": "third",
    "rd": "reverse-of-forward",
    "rJ": "reverse-of-forward",
    "dr": "forward-of-reverse",
    "Jr": "hessian",
    "JJ": "nested-forward",
}
"""The sweep's check for each derivative, with `r` for `torch.func.grad` too."""
_OF_THE_GRADIENT = set(CHECKS.values()) - {"reverse"}
_SYNONYMS = {"clip": "clamp", "arctan2": "atan2", "multiheadattentionforward": "multiheadattention"}


def check_of(call: Call) -> str:
    return CHECKS.get(call.probe.derivative.replace("G", "r"), "third")


def _stem(name: str) -> str:
    """Equal for a function, its module and its methods."""
    last = name.removesuffix(".__get__").rpartition(".")[2].lower().replace("_", "")
    return _SYNONYMS.get(last, last)


def _is_of(shift: Shift, check: str) -> bool:
    """Layouts and precisions vary a derivative, and a call has those of the script."""
    base = re.sub(r"^float32-|-layout$", "", shift.variant)
    return (base if base in _OF_THE_GRADIENT else "reverse") == check


def shift_of(call: Call, shifts: Sequence[Shift]) -> Shift | None:
    """The change in the sweep that this one is most like, if they go the same way."""
    origin, stems = call.probe.origin, [_stem(call.case)]
    if origin.internal:
        stems.append(_stem(origin.kind or ""))
    fitting = [
        shift
        for check in (check_of(call), "reverse")
        for shift in sorted(shifts, key=lambda each: len(each.case))
        if shift.mode == EAGER and _stem(shift.case) in stems and _is_of(shift, check)
    ]
    same = next((shift for shift in fitting if shift.group is call.group), None)
    return same or (fitting[0] if len({shift.release for shift in fitting}) == 1 else None)


def lesson_of(call: Call, shift: Shift | None, changed: Collection[str]) -> str | None:
    """A case about this operator, which also changes between the two sides."""
    states = (shift.first.new, shift.first.old) if shift else ()
    direct = (state.review.case for state in states if state.review and state.review.case)
    named = (
        review.case
        for operator, listed in reviews.by_operator().items()
        for review in listed
        if _stem(operator) == _stem(call.case) and review.case in changed
    )
    return next(direct, None) or next(named, None)


def _is_replayed(operator: str, check: str) -> bool:
    """A replay has no optimizer, no checkpoint, no hook on saved tensors and no batch of `vmap`."""
    mode = mode_of(check)
    measured = mode in (EAGER, "autocast") or MODES[mode].compiles
    return measured and not operator.startswith("torch.optim.")


def settled(scan: Scan, check: Check, shifts: Iterable[Shift]) -> Scan:
    """What lies in one call has been measured, so only its uses that were not replayed remain."""
    single = {
        review.case
        for operator, listed in reviews.by_operator().items()
        for review in listed
        if any(_is_replayed(operator, each.partition(":")[0]) for each in review.findings.split())
    }
    for shift in shifts:
        if _is_replayed(shift.case, shift.variant):
            single |= {change.spot.id for change in shift.changes}
    missed = {(realpath(e.place.file), e.place.line) for e in check.not_replayed if e.place}
    ran = {realpath(file): lines for file, lines in check.recording.ran.items()}

    def is_open(place: Place) -> bool:
        file = realpath(place.file)
        return (file, place.line) in missed or place.line not in ran.get(file, ())

    def remaining(found: dict[str, list[Place]]) -> dict[str, list[Place]]:
        kept = {n: [p for p in each if n not in single or is_open(p)] for n, each in found.items()}
        return {name: places for name, places in kept.items() if places}

    hits, partial = remaining(scan.hits), remaining(scan.partial)
    return replace(scan, hits=hits, partial=partial, sought=scan.sought | single)
