"""The script's part of a review, in each format."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

import click

from gradmatrix.credentials import hidden
from gradmatrix.files import some
from gradmatrix.report import checks, lesson
from gradmatrix.report.evidence import plain
from gradmatrix.report.terminal import field, wrap
from gradmatrix.results.changes import Group
from gradmatrix.runner.scripts import Line, encodable
from gradmatrix.tools.upgrade import review as said
from gradmatrix.tools.upgrade.review import Review
from gradmatrix.tools.upgrade.script import known
from gradmatrix.tools.upgrade.script.check import REGRESSIONS, Call

_MOST_LISTED, _MOST_MODULES = 10, 3
_BECOMES = {
    Group.NOW_WRONG: "is now silently wrong",
    Group.NOW_FAILS: "now fails",
    Group.CONVENTION: "changes",
    Group.WAS_WRONG: "was silently wrong, so your old results are suspect",
    Group.OTHER: "failed, and now works",
}


def where(place: Line | None) -> str:
    return str(place) if place else "In a library"


def _derivative(call: Call) -> str:
    return checks.CHECKS[known.check_of(call)]


def story(review: Review, call: Call) -> str:
    """Such as `the gradient of torch.clamp changes`."""
    subject, _, how = _derivative(call).partition(" with ")
    subject = f"{subject} of {call.case}{f' with {how}' if how else ''}".replace(" of itself", "")
    return f"{subject} {_BECOMES[call.group]}{' (accepted)' * review.is_accepted(call)}"


def _size(review: Review, call: Call) -> str:
    found = call.difference
    if found.finite[0] != found.finite[1]:
        side = review.old if found.finite[1] else review.new
        return f"It has NaN or infinite values on {side.torch} only."
    if found.error is None or not math.isfinite(found.error):
        return "The two cannot be set side by side, so each was judged by itself."
    also = " The call's result differs too." * found.forward
    return f"Off by {found.error:.2g} of its norm, at step {call.probe.step}.{also}"


def _verdict(review: Review, call: Call) -> str:
    found, sides = call.difference, {"old": review.old, "new": review.new}
    if side := sides.get(found.agree or ""):
        device = review.devices[found.agree == "new"]
        name = side.torch + f" on {device}" * (review.devices[0] != review.devices[1])
        if found.by_precision:
            return f"The releases agree in float64. In the script's precision, {name} is right."
        return f"Finite differences agree with {name}."
    if found.agree:
        return f"Finite differences agree with {found.agree} of the two."
    return (
        "Finite differences cannot tell, as at a bound, a tie or a zero, where both may be valid."
    )


def details(review: Review, call: Call) -> Iterator[tuple[str, str]]:
    if call.modules:
        yield "Module", some(call.modules, _MOST_MODULES)
    if call.probe.library:
        yield "Made at", str(call.probe.library)
    if call.difference.message:
        side = review.new if call.group is Group.NOW_FAILS else review.old
        yield f"On {side.torch}", hidden(call.difference.message)
    else:
        yield "Change", _size(review, call)
        yield "Right", _verdict(review, call)
    shift, case = review.precedent(call)
    if shift and shift.release:
        yield "Since", f"{shift.release}, by `gradmatrix sweep --published {shift.case}`"
    if case:
        yield from (("Fix", fix) for fix in said.fixes(review, case))
        yield "Lesson", lesson.address(case.id)["command"]
    elif shift and (state := shift.first.new if shift.first.new.review else shift.first.old).review:
        yield from [("Why", state.review.reason)] * bool(state.review.reason)


def left_out(review: Review, everything: bool) -> Iterator[str]:
    by_reason = defaultdict(list)
    for each in review.script.not_replayed if review.script else ():
        by_reason[each.reason].append(each.operator + (f" at {each.place}" if each.place else ""))
    most = None if everything else _MOST_LISTED
    for reason, listed in list(by_reason.items())[:most]:
        yield f"{some(listed, most or len(listed))}: {plain(reason, 300)}."
    if most and len(by_reason) > most:
        yield "There are more, which --all lists."


def terminal(review: Review, everything: bool) -> Iterator[str]:
    if review.calls:
        yield from ("", click.style("== Calls that change ==", bold=True))
    for call in review.calls:
        place = call.probe.place
        yield from ("", f"  {plain(where(place))}")
        yield from [f"      {plain(place.source, 72)}"] if place else []
        text = story(review, call)
        yield from wrap(plain(f"{text[0].upper()}{text[1:]}."), 4, hang=0)
        for label, text in details(review, call):
            yield from field(label, text, 4)
    if missed := list(left_out(review, everything)):
        yield from ("", click.style("== Not replayed ==", bold=True))
        yield from (row for line in missed for row in wrap(plain(line), 2))


def _at(place: Line | None) -> dict[str, Any]:
    return asdict(place) if place else dict.fromkeys(("file", "line", "source"))


def _call(review: Review, call: Call) -> dict[str, Any]:
    found, (shift, case) = call.difference, review.precedent(call)
    return {
        "operator": call.case,
        **_at(call.probe.place or call.probe.library),
        "library": call.probe.library and asdict(call.probe.library),
        "module": call.probe.module,
        "modules": call.modules,
        "derivative": known.check_of(call),
        "step": call.probe.step,
        # Two gradients that are finite in different places have nothing in common.
        "error": None
        if found.error is None
        else found.error
        if math.isfinite(found.error)
        else 1.0,
        "finite": found.finite,
        "forward_differs": found.forward,
        "message": hidden(found.message) or None,
        "old": found.verdicts[0],
        "new": found.verdicts[1],
        "group": call.group,
        "regression": call.group in REGRESSIONS,
        "accepted": review.is_accepted(call),
        "blocks": review.blocks(call),
        "right": found.agree,
        "release": shift and shift.release,
        "lesson": case and lesson.address(case.id),
    }


def fields(review: Review) -> dict[str, Any]:
    if (check := review.script) is None:
        return {}
    recording, outcome, start = check.recording, check.recording.outcome, check.start
    missed = [
        {"operator": e.operator, **_at(e.place), "reason": e.reason} for e in check.not_replayed
    ]
    return encodable(
        {
            "calls": [_call(review, call) for call in review.calls],
            "not_replayed": missed,
            "absorbed": [{"operator": each.operator, **_at(each.place)} for each in check.absorbed],
            "start": {
                "torch": start.torch,
                "checked": start.unchecked is None,
                "steps": start.steps,
                "error": start.failure and asdict(start.failure),
                "accepted": bool(start.failure) and review.is_accepted(start),
                "blocks": bool(start.failure) and review.blocks(start),
            },
            "script": {
                "name": check.script.name,
                "torch": recording.torch,
                "libraries": outcome.libraries,
                "ending": outcome.ending.value,
                "steps": outcome.steps,
                "error": outcome.error and asdict(outcome.error),
                "replayed": len(check.replayed),
                "recording": {
                    "size": recording.report.size,
                    "limit": check.limit,
                    "full": recording.report.full,
                },
            },
            **check.files,
        }
    )


def tests(review: Review) -> Iterator[tuple[str, str, str | None, str, list[str]]]:
    if (check := review.script) is None:
        return
    for call in review.calls:
        tag, lines = "failure" if review.blocks(call) else None, details(review, call)
        name = f"{where(call.probe.place)} {' -> '.join(call.verdicts)}"
        yield (
            call.case,
            name,
            tag,
            f"{call.group}: {story(review, call)}",
            [": ".join(each) for each in lines],
        )
    changed = {(call.case, call.probe.place) for call in review.calls}
    for operator, place in dict.fromkeys((p.operator, p.place) for p in check.replayed):
        if (operator, place) not in changed:
            yield operator, where(place), None, "the same on both sides", []
    if not (start := check.start).unchecked:
        tag = "failure" if start.failure and review.blocks(start) else None
        yield start.case, start.variant, tag, start.story, []
    if problem := check.recording.problem:
        yield check.script.name, "recording", "error", problem, []
