"""An answer, for the terminal and as JSON."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

import click

from gradmatrix.report.evidence import counted, plain
from gradmatrix.report.terminal import wrap
from gradmatrix.runner.scripts import Failure
from gradmatrix.tools.compare.answer import Answer, Pass, Verdict
from gradmatrix.tools.compare.cases import Lead
from gradmatrix.tools.compare.forward import Forward
from gradmatrix.tools.compare.gaps import Difference, Gap
from gradmatrix.worker.script.unchecked import grouped

_MOST_TENSORS = 8
_NAME_WIDTH = 44
_COLOURS = {Verdict.SAME: "green", Verdict.DIFFERENT: "red", Verdict.NOT_COMPARABLE: "yellow"}


def _say(text: str, indent: int = 0) -> list[str]:
    return wrap(plain(text, 1500), indent, hang=2 if indent else 0)


def _norm(gap: Gap, side: int) -> str:
    size = gap.norms[side]
    if not gap.stepped[side]:
        return "not stepped"
    return "None" if size is None else f"{size:.4g}" if gap.finite[side] else "NaN or inf"


def _table(difference: Difference) -> Iterator[str]:
    gaps = difference.group.gaps
    names = [plain(gap.name, 200) for gap in gaps[:_MOST_TENSORS]]
    width = max(len("parameter"), *(len(name) for name in names if len(name) <= _NAME_WIDTH), 0)
    norms = "" if difference.in_update else "  gradient norms"
    yield f"  {'parameter':<{width}}  off by {norms}".rstrip()
    for name, gap in zip(names, gaps, strict=False):
        if len(name) > width:
            yield from wrap(name, 2)
            name = ""
        error = f"{gap.error:.1e}" if math.isfinite(gap.error) else "-"
        sizes = "" if difference.in_update else f"  {_norm(gap, 0)}, {_norm(gap, 1)}"
        yield f"  {name:<{width}}  {error:<7}{sizes}"
    if len(gaps) > _MOST_TENSORS:
        yield f"  and {len(gaps) - _MOST_TENSORS} more: --json lists them"


def _forward(forward: Forward) -> str:
    if forward.differed is None:
        return "The forward passes have nothing in common to compare."
    if not forward.differed:
        return "The forward pass agreed, so the difference arises after it."
    amount = f", by {forward.error:.1e}" if math.isfinite(forward.error) else ""
    return f"The forward pass already differed, first at {forward.where}{amount}."


def _difference(seen: Pass, difference: Difference, labels: Sequence[str]) -> Iterator[str]:
    share = f"{len(difference.group.gaps)} of an optimizer's {counted(difference.of, 'parameter')}"
    what = "gradients differ"
    if difference.in_update:
        what = "the gradients agree, but the updates differ"
    if difference.group.before_clipping:
        what += " before clipping"
    yield from _say(f"At step {difference.group.step}, in {seen.precision}, {what} for {share}:")
    yield from _table(difference)
    if factor := difference.factor() or difference.factor(as_backward_left_them=True):
        when = "" if difference.factor() else " before the script clipped or changed them"
        larger, smaller = labels[::-1] if abs(factor) >= 1 else labels
        yield from _say(
            f"They differ by a constant factor of {max(factor, 1 / factor, key=abs):.4g}{when}: "
            f"those of {larger} are that many times those of {smaller}. Look at how the loss is "
            "scaled, summed or averaged."
        )
    if seen.forward and not difference.in_update:
        yield from _say(_forward(seen.forward))


def _error(label: str, error: Failure) -> Iterator[str]:
    yield from _say(f"{label}: {plain(str(error), 600)}", 2)
    if error.place:
        yield from _say(f"{error.place}: {error.place.source}", 4)
    for line in error.advice:
        yield from _say(line, 4)


def _pass(seen: Pass, labels: Sequence[str], deciding: bool) -> Iterator[str]:
    if seen.difference:
        yield from _difference(seen, seen.difference, labels)
        yield from _say(seen.reason) if seen.reason else ()
    elif seen.verdict is Verdict.SAME:
        yield from _say(
            f"In {seen.precision}, {counted(seen.tensors, 'gradient')} over "
            f"{counted(seen.steps, 'step')}: off by {seen.largest:.1e} (limit {seen.limit:.0e})."
        )
    else:
        opening = "" if deciding else f"No answer in {seen.precision}: "
        yield from _say(opening + seen.reason)
    for lost in seen.lost:
        yield from _say(f"- {lost.detail}", 2)
    for label, error in zip(labels, seen.errors, strict=True):
        if error:
            yield from _error(label, error)


def terminal(answer: Answer, leads: Sequence[Lead]) -> Iterator[str]:
    heading = _say(f"{answer.verdict.value}: {answer.labels[0]} against {answer.labels[1]}")
    yield from (click.style(line, fg=_COLOURS[answer.verdict], bold=True) for line in heading)
    if answer.libraries:
        both = ", ".join(f"{name} {a} against {b}" for name, (a, b) in answer.libraries.items())
        blame = "" if answer.verdict is Verdict.SAME else ", which may be the cause"
        yield from _say(f"The sides also differ in libraries{blame}: {both}.")
    yield from _pass(answer.deciding, answer.labels, deciding=True)
    for seen in answer.passes:
        same_reason = seen.reason and seen.reason == answer.deciding.reason
        both_failed = any(seen.errors) and any(answer.deciding.errors)
        if not (seen is answer.deciding or same_reason or both_failed):
            yield from _pass(seen, answer.labels, deciding=False)
    if answer.verdict is Verdict.SAME:
        if not any(seen.with_updates and seen.verdict is Verdict.SAME for seen in answer.passes):
            yield "The optimizer's updates were not compared, since that needs pure float64."
        yield "A bug that both sides have is invisible here."
    for what in grouped(answer.unchecked):
        yield from _say(f"Not checked: {what}")
    if leads:
        yield ""
        yield "Corpus cases that may fit (`gradmatrix show CASE` gives the lesson):"
    for lead in leads:
        yield from _say(f"{lead.case}: {lead.title}", 2)
        yield from _say(lead.why, 4)


def _parameter(gap: Gap) -> dict[str, Any]:
    published = ("name", "shape", "error", "norms", "finite", "stepped")
    return {field: getattr(gap, field) for field in published}


def _summary(seen: Pass) -> dict[str, Any]:
    return {
        "verdict": seen.verdict.value,
        "precision": seen.precision,
        "reason": seen.reason,
        "steps": seen.steps,
        "compared": seen.tensors,
        "largest": seen.largest,
        "limit": seen.limit,
        "errors": [error and asdict(error) for error in seen.errors],
    }


def fields(answer: Answer, leads: Sequence[Lead]) -> dict[str, Any]:
    seen, difference = answer.deciding, answer.deciding.difference
    return {
        **_summary(seen),
        "sides": answer.labels,
        "step": difference.group.step if difference else None,
        "in": ("update" if difference.in_update else "gradient") if difference else None,
        "before_clipping": difference and difference.group.before_clipping,
        "factor": difference and (difference.factor() or difference.factor(True)),
        "parameters": [_parameter(gap) for gap in difference.group.gaps] if difference else [],
        "forward": asdict(seen.forward) if seen.forward else None,
        "lost": [asdict(each) for each in seen.lost],
        "cases": [asdict(lead) for lead in leads],
        "passes": [_summary(each) for each in answer.passes],
        "libraries": answer.libraries,
        "unwatched": list(map(str, answer.unchecked)),
        "unchecked": list(map(str, answer.unchecked)),
        "runs": answer.runs,
    }
