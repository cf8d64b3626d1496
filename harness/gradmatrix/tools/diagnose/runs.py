"""The runs that a diagnosis takes: one as the script is written, and more if it compiles code.

The watcher cannot see into a compiled graph. So such a script runs again with `torch.compile`
turned off, and what the checks find there stands for the inside of the compiled code.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from gradmatrix.runner import compiled
from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.scripts import Ending, Outcome, Script, launch, line_at
from gradmatrix.runner.supply import Interpreter
from gradmatrix.tools.diagnose import ranks
from gradmatrix.worker.compiled import account
from gradmatrix.worker.compiled.account import Difference, Lines, Way
from gradmatrix.worker.diagnose.findings import Diagnosis, Finding, Kind, Place, State
from gradmatrix.worker.script.unchecked import Part

TOOL = "gradmatrix.worker.diagnose.tool"


def _place(lines: Lines) -> Place | None:
    return Place(**vars(line_at(*lines[0]))) if lines else None


def _finding(found: Difference) -> Finding:
    return Finding(
        Kind.COMPILED,
        found.stage.value,
        at=_place(found.at),
        detail=found.what,
        origin=_place(found.at) if found.lines else None,
        used=_place(found.call),
        fix=account.FIXES[found.stage],
    )


def _joined(outside: Diagnosis, inside: Diagnosis, more: compiled.Examined) -> Diagnosis:
    """Where both runs found a fault of one kind, the uncompiled one has the closer lines."""
    kinds = {finding.kind for finding in inside.findings}
    findings = [*inside.findings, *(each for each in outside.findings if each.kind not in kinds)]
    findings += map(_finding, more.differences)
    own = next(check for check in outside.checks if check.kind is Kind.COMPILED)
    own = replace(own, state=State.FAILED) if more.unchecked else own
    unchecked = (part for part in outside.unchecked if part.what != account.INSIDE)
    return replace(
        inside,
        findings=tuple(findings),
        unchecked=tuple(dict.fromkeys([*inside.unchecked, *unchecked, *more.unchecked])),
        checks=tuple(own if check.kind is own.kind else check for check in inside.checks),
    )


def _why_not(first: Outcome, second: Outcome) -> str:
    """Why the uncompiled run does not speak for the compiled one, if that is so."""
    if second.error and not first.error:
        return compiled.failure_of(second, "Uncompiled")
    if second.ending is Ending.TIMEOUT or second.report is None:
        return "Uncompiled, the script did not take its steps in time."
    return ""


def watched(
    guard: Guard,
    at: Interpreter,
    script: Script,
    settings: dict[str, Any],
    announce: Callable[[str], None],
) -> tuple[Outcome, Diagnosis]:
    """The outcome of the script as it is written, and all that was found."""

    def again(given: dict[str, Any]) -> Outcome:
        announce("Running the script again, to see how torch.compile traced it.")
        return launch(guard, at, script, compiled.TOOL, given, kept=False)

    def watch(way: Way) -> Outcome:
        given = {**settings, "way": way}
        return launch(guard, at, script, TOOL, given, kept=way is Way.COMPILED, every_rank=True)

    first = watch(Way.COMPILED)
    outside = ranks.joined(first)
    if not compiled.report_of(first).called or first.ending is Ending.TIMEOUT:
        return first, outside
    announce("The script compiles code. Running it again uncompiled, to see into that code.")
    second = watch(Way.EAGER)
    if why := _why_not(first, second):
        return first, replace(outside, unchecked=(*outside.unchecked, Part(why)))
    more = compiled.beyond_graphs(first, lambda: second, again)
    return first, _joined(outside, ranks.joined(second), more)
