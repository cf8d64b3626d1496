"""The calls of a script that change in an upgrade, as rows and as JSON."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from gradmatrix.credentials import hidden
from gradmatrix.files import some
from gradmatrix.report import checks, lesson
from gradmatrix.report.evidence import plain
from gradmatrix.report.junit import Test
from gradmatrix.report.terminal import Detail
from gradmatrix.results.changes import Group
from gradmatrix.runner.scripts import encodable
from gradmatrix.shrinking.suspects import fields as written_fields
from gradmatrix.tools.upgrade.review import Review
from gradmatrix.tools.upgrade.rows import Row, Section, Story, cases, listing
from gradmatrix.tools.upgrade.script import known
from gradmatrix.tools.upgrade.script.check import REGRESSIONS, Call
from gradmatrix.tools.upgrade.script.regions import place_of
from gradmatrix.worker.compiled.account import FIXES
from gradmatrix.worker.observe.places import Line

_MOST_MODULES = 3
_BECOMES = {
    Group.NOW_WRONG: "is now silently wrong",
    Group.NOW_FAILS: "now fails",
    Group.CONVENTION: "changes",
    Group.WAS_WRONG: "was silently wrong, so your old results are suspect",
    Group.OTHER: "failed, and now works",
}


def where(place: Line | None) -> str:
    return str(place) if place else "In a library"


def story(review: Review, call: Call) -> str:
    """Such as `the gradient of torch.clamp changes`."""
    subject, _, how = checks.CHECKS[known.check_of(call)].partition(" with ")
    subject = f"{subject} of {call.case}{f' with {how}' if how else ''}".replace(" of itself", "")
    subject = "the compiled gradient" if call.compiled else subject
    return f"{subject} {_BECOMES[call.group]}{review.if_accepted(call)}"


def _size(review: Review, call: Call) -> str:
    found = call.difference
    if found.finite[0] != found.finite[1]:
        side = review.old if found.finite[1] else review.new
        return f"It has NaN or infinite values on {side.torch} only."
    if found.error is None or not math.isfinite(found.error):
        return "The two cannot be set side by side, so each was judged by itself."
    also = " The call's result differs too." if found.forward else ""
    return f"Off by {found.error:.2g} of its norm, at step {call.probe.step}.{also}"


def _verdict(review: Review, call: Call) -> str:
    found, sides = call.difference, {"old": review.old, "new": review.new}
    if side := sides.get(found.agree or ""):
        device = review.devices[found.agree == "new"]
        name = side.torch if review.devices[0] == review.devices[1] else f"{side.torch} on {device}"
        if found.by_precision:
            return f"The releases agree in float64. In the script's precision, {name} is right."
        return f"Finite differences agree with {name}."
    if found.agree:
        return f"Finite differences agree with {found.agree} of the two."
    return (
        "Finite differences cannot tell, as at a bound, a tie or a zero, where both may be valid."
    )


def _details(review: Review, call: Call) -> Iterator[Detail]:
    if call.compiled:
        side = review.new if call.group is Group.NOW_WRONG else review.old
        yield Detail(f"On {side.torch}", call.compiled.what)
        yield Detail("Fix", FIXES[call.compiled.stage])
        return
    if call.modules:
        yield Detail("Module", some(call.modules, _MOST_MODULES))
    if call.probe.origin.library:
        yield Detail("Made at", str(call.probe.origin.library))
    if call.difference.message:
        side = review.new if call.group is Group.NOW_FAILS else review.old
        yield Detail(f"On {side.torch}", hidden(call.difference.message))
    else:
        yield Detail("Change", _size(review, call))
        yield Detail("Right", _verdict(review, call))
    shift, case = review.precedent(call)
    if shift and shift.release:
        yield Detail("Since", f"{shift.release}, by `gradmatrix sweep --published {shift.case}`")
    if case:
        yield from (Detail("Fix", fix) for fix in cases.fixes(review, case))
        yield Detail("Lesson", lesson.address(case.id)["command"], is_command=True)
    elif shift and (label := shift.first.new.review or shift.first.old.review) and label.reason:
        yield Detail("Why", label.reason)


def _row(review: Review, call: Call) -> Row:
    place, text = call.probe.origin.place, story(review, call)
    name, sentence = f"{where(place)} {' -> '.join(call.verdicts)}", f"{text[0].upper()}{text[1:]}."
    stories, details = [Story(name, sentence, review.blocks(call))], [*_details(review, call)]
    return Row(call.case, text, [place] if place else [], call.group, stories, details)


def sections(review: Review, most: int | None) -> Iterator[Section]:
    if review.calls:
        yield Section("Calls that change", "", [_row(review, call) for call in review.calls])
    by_reason = defaultdict(list)
    for each in review.script.not_replayed if review.script else ():
        by_reason[each.reason].append(each.operator + (f" at {each.place}" if each.place else ""))
    rows = [
        Row(some(listed, most or len(listed)), f"{plain(reason, 300)}.")
        for reason, listed in by_reason.items()
    ]
    yield from listing("Not replayed", rows, most)


def _at(place: Line | None) -> dict[str, Any]:
    return asdict(place) if place else dict.fromkeys(("file", "line", "source"))


def _call(review: Review, call: Call) -> dict[str, Any]:
    found, (shift, case) = call.difference, review.precedent(call)
    return {
        "operator": call.case,
        **_at(call.probe.origin.place or call.probe.origin.library),
        "library": call.probe.origin.library and asdict(call.probe.origin.library),
        "module": call.probe.origin.module,
        "modules": call.modules,
        "stage": call.compiled and call.compiled.stage,
        "derivative": known.check_of(call),
        "step": call.probe.step,
        # Two gradients that are finite in different places have nothing in common.
        "error": found.error if found.error is None or math.isfinite(found.error) else 1.0,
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
    recording, start = check.recording, check.start
    outcome, report = recording.outcome, recording.report
    missed = [
        {"operator": e.operator, **_at(e.place), "reason": e.reason} for e in check.not_replayed
    ]
    return encodable(
        {
            "calls": [_call(review, call) for call in review.calls],
            "compiled": {
                "graphs": check.regions.graphs,
                "wrong_on_both": [
                    {**_at(place_of(e)), "stage": e.stage, "detail": e.what}
                    for e in check.regions.both
                ],
            },
            "reproducers": written_fields(check.written),
            "not_replayed": missed,
            "absorbed": [
                {"operator": each.operator, **_at(each.origin.place)} for each in check.absorbed
            ],
            "start": {
                "torch": start.torch,
                "checked": start.unchecked is None,
                "steps": start.steps,
                "error": start.failure and asdict(start.failure),
                "accepted": bool(start.failure) and review.is_accepted(start),
                "blocks": bool(start.failure) and review.blocks(start),
            },
            "script": {
                "name": recording.script.name,
                "torch": recording.torch,
                "libraries": outcome.libraries,
                "ending": outcome.ending.value,
                "steps": outcome.steps,
                "error": outcome.error and asdict(outcome.error),
                "replayed": len(check.replayed),
                "recording": {"size": report.size, "limit": recording.limit, "full": report.full},
            },
            **check.files,
        }
    )


def other_tests(review: Review) -> Iterator[Test]:
    """A test for each unchanged call, for the start on the new release, and for a bad recording."""
    if (check := review.script) is None:
        return
    changed = {(call.case, call.probe.origin.place) for call in review.calls}
    for operator, place in dict.fromkeys((p.operator, p.origin.place) for p in check.replayed):
        if (operator, place) not in changed:
            yield Test(operator, where(place), None, "the same on both sides")
    if not (start := check.start).unchecked:
        tag = "failure" if start.failure and review.blocks(start) else None
        yield Test(start.case, start.variant, tag, start.story)
    if problem := check.recording.problem:
        yield Test(check.recording.script.name, "recording", "error", problem)
