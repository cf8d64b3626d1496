"""`diagnose`: what the watched runs of a script come to."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from gradmatrix.corpus import selection
from gradmatrix.report.evidence import plain
from gradmatrix.report.terminal import wrap
from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.scripts import (
    NO_BACKWARD,
    Ending,
    Failure,
    Outcome,
    Script,
    encodable,
    line_at,
)
from gradmatrix.runner.supply import Interpreter
from gradmatrix.shrinking import cases, suspects
from gradmatrix.shrinking.suspects import Suspect
from gradmatrix.shrinking.trials import Side
from gradmatrix.tools.diagnose import runs
from gradmatrix.worker.diagnose import text
from gradmatrix.worker.diagnose.findings import Diagnosis, Finding, Kind
from gradmatrix.worker.script import unchecked

_COMPARED = 200


def _own_error(outcome: Outcome, diagnosis: Diagnosis) -> Failure | None:
    """What the script raised, unless a finding accounts for it."""
    errors = [finding.error[:_COMPARED] for finding in diagnosis.findings if finding.error]
    explained = outcome.error and any(error in outcome.error.message for error in errors)
    return None if explained else outcome.error


def _problems(outcome: Outcome, diagnosis: Diagnosis, timeout: float) -> Iterator[str]:
    """Why a run without findings is no clean bill of health."""
    error = _own_error(outcome, diagnosis)
    if outcome.ending is Ending.DIED:
        yield f"The script could not be diagnosed: {error and error.message}."
    elif error is not None:
        where = f" at {error.place}" if error.place else ""
        yield f"The script failed with an error of its own{where}: {plain(str(error), 400)}"
        yield from error.advice
    elif outcome.ending is Ending.TIMEOUT:
        yield f"Time ran out after {timeout:g} s. Raise --timeout, or lower --steps."
    elif not (outcome.backwards or diagnosis.findings):
        yield NO_BACKWARD
    elif not (diagnosis.backwards or diagnosis.findings):
        yield "Backward was called only where it cannot be watched, so nothing was checked."


def _with_lesson(finding: Finding) -> Finding:
    """Where the cause has no lesson, that of a case which raises the same error."""
    if not finding.error or finding.lesson:
        return finding
    cases = [case for case in selection.select([]) if case.settings.gives(finding.error)]
    closest = max(cases, key=lambda case: case.hints.common, default=None)
    return replace(finding, lesson=closest.id if closest else None)


def _summary(outcome: Outcome, diagnosis: Diagnosis, torch: str) -> Iterator[str]:
    found = text.counted(len(diagnosis.findings), "finding").capitalize()
    if diagnosis.unchecked and not diagnosis.findings:
        found = "An incomplete check, with no findings,"
    calls = text.counted(diagnosis.backwards, "backward call")
    yield f"{found} on torch {torch}, after {text.counted(outcome.steps, 'step')} and {calls}."
    if outcome.ending is Ending.STOPPED and not diagnosis.findings:
        yield "The script was stopped there. --steps lets it run further."


def _suspects(diagnosis: Diagnosis, guard: Guard, drafts: Path, side: Side) -> list[Suspect]:
    """The saved suspects, and the faults of compiled code that no single graph shows."""
    saved = suspects.saved(guard, drafts, side)
    lines = {each.at for each in saved}
    places = (f.at for f in diagnosis.findings if f.kind is Kind.COMPILED)
    others = (line_at(place.file, place.line) if place else None for place in places)
    return saved + [suspects.of_tracing(line, side) for line in others if line not in lines]


@dataclass(frozen=True)
class Answer:
    """What `diagnose` found, as an exit status, lines of text and JSON fields."""

    status: int
    lines: list[str]
    fields: dict[str, Any]


def diagnose(
    guard: Guard,
    interpreter: Interpreter,
    script: Script,
    announce: Callable[[str], None],
    verify: bool,
    may_go_on: bool,
    folder: Path | None,
) -> Answer:
    """Watch the script and report on it. A `folder` gets a case of each wrong call.

    With `may_go_on`, the script takes more steps than the request has if a check wants to see them.
    """
    drafts = guard.shared / "drafts"
    settings: dict[str, Any] = {"verify": verify, "may_go_on": may_go_on}
    if folder:
        drafts.mkdir()
        settings |= {"verify": True, "drafts": str(drafts)}
    outcome, diagnosis = runs.watched(guard, interpreter, script, settings, announce)
    torch = str(interpreter.target)
    diagnosis = replace(
        diagnosis,
        findings=tuple(map(_with_lesson, diagnosis.findings)),
        unchecked=(*diagnosis.unchecked, *outcome.others),
    )
    missed, allowed = list(map(str, diagnosis.unchecked)), guard.request.allow_unchecked
    problems = list(_problems(outcome, diagnosis, guard.request.timeout))
    error = _own_error(outcome, diagnosis)
    written = None
    if folder:
        listed = _suspects(diagnosis, guard, drafts, Side(interpreter, "cpu"))
        written = cases.write(listed, folder, guard.request, announce)
    fields = {
        "torch": torch,
        "ending": outcome.ending.value,
        "steps": outcome.steps,
        "backwards": diagnosis.backwards,
        "findings": list(map(asdict, diagnosis.findings)),
        "notes": list(map(asdict, diagnosis.notes)),
        "checked": diagnosis.checked,
        "checks": {check.kind.value: check.state for check in diagnosis.checks},
        "verified": diagnosis.verified if settings["verify"] else None,
        "unwatched": [*diagnosis.unwatched, *missed],
        "unchecked": missed,
        "error": error and asdict(error),
        "reproducers": suspects.fields(written),
    }
    closing = [*_summary(outcome, diagnosis, torch), *problems, *suspects.lines(written)]
    if missed and not (allowed or problems or diagnosis.findings):
        closing.append(unchecked.ADVICE)
    closing += [*guard.account.refusal(str(outcome.error or "")), *guard.account.lines()]
    return Answer(
        unchecked.exit_status(bool(diagnosis.findings), bool(problems), bool(missed), allowed),
        text.render(diagnosis, plain) + [row for line in closing for row in wrap(plain(line))],
        encodable(fields | guard.account.fields()),
    )
