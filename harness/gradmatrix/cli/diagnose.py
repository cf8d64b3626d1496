"""`gradmatrix diagnose`."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import Any

import click
import msgspec

from gradmatrix.cli import options, output
from gradmatrix.diagnosis import text
from gradmatrix.diagnosis.findings import Diagnosis
from gradmatrix.errors import GradmatrixError
from gradmatrix.report.evidence import plain
from gradmatrix.report.terminal import wrap
from gradmatrix.scripts.command import Request, ScriptCommand, running
from gradmatrix.scripts.launch import (
    Ending,
    Failure,
    Outcome,
    encodable,
    launch,
    script_at,
)

TOOL = "gradmatrix.inside.diagnose.tool"

_STEPS_FOR_PILES = 5
_COMPARED = 200


def _own_error(outcome: Outcome, diagnosis: Diagnosis) -> Failure | None:
    """What the script raised, unless a finding accounts for it."""
    errors = [finding.error[:_COMPARED] for finding in diagnosis.findings if finding.error]
    explained = outcome.error and any(error in outcome.error.message for error in errors)
    return None if explained else outcome.error


def _problems(outcome: Outcome, diagnosis: Diagnosis, request: Request) -> Iterator[str]:
    """Why a run without findings is no clean bill of health."""
    error = _own_error(outcome, diagnosis)
    if diagnosis.unchecked:
        yield "Part of the check fails on this torch. Upgrade gradmatrix, or use --torch latest."
    if outcome.ending is Ending.DIED:
        yield f"The script could not be diagnosed: {error and error.message}."
    elif error is not None:
        where = f" at {error.place}" if error.place else ""
        yield f"The script failed with an error of its own{where}: {plain(str(error), 400)}"
        if error.type == "ModuleNotFoundError":
            yield "Add the package with --with PACKAGE, or name your environment with --python."
    elif outcome.ending is Ending.TIMEOUT:
        yield f"Time ran out after {request.timeout:g} s. Raise --timeout, or lower --steps."
    elif not (diagnosis.backwards or diagnosis.findings):
        yield (
            "No backward call was seen, so nothing was checked. If the script needs arguments to "
            "train, put them after `--`."
        )


def _with_limits(diagnosis: Diagnosis, outcome: Outcome) -> Diagnosis:
    notes = diagnosis.unwatched
    if diagnosis.backwards and not outcome.error and outcome.steps < _STEPS_FOR_PILES:
        notes += (f"Graphs piling up, which takes {_STEPS_FOR_PILES} steps to see.",)
    return replace(diagnosis, unwatched=notes)


def _summary(outcome: Outcome, diagnosis: Diagnosis, torch: str) -> Iterator[str]:
    found = text.counted(len(diagnosis.findings), "finding").capitalize()
    if diagnosis.unchecked and not diagnosis.findings:
        found = "An incomplete check"
    calls = text.counted(diagnosis.backwards, "backward call")
    yield f"{found} on torch {torch}, after {text.counted(outcome.steps, 'step')} and {calls}."
    if outcome.ending is Ending.STOPPED and not diagnosis.findings:
        yield "The script was stopped there. --steps lets it run further."


@click.command(cls=ScriptCommand)
@click.argument("name", metavar="SCRIPT")
@running(steps=10)
@options.as_json
def diagnose(name: str, as_json: bool, **given: Any) -> int:
    """Name the lines that broke a script's gradients.

    Runs SCRIPT, unmodified, for a few steps: in the current environment, or with --python or
    --torch. Its own arguments follow `--`.
    """
    request = Request(**given)
    script = script_at(name, request.args)
    target, *others = request.targets()
    if others:
        raise GradmatrixError(
            "diagnose runs on one release at a time. Give one --torch or one --python; "
            "`gradmatrix compare` sets two side by side."
        )
    with request.interpreter(target) as interpreter, request.guard([script], once=True) as guard:
        outcome = launch(guard, interpreter, script, TOOL, {}, request.steps, request.timeout)
    diagnosis = _with_limits(msgspec.convert(encodable(outcome.report or {}), Diagnosis), outcome)
    problems = list(_problems(outcome, diagnosis, request))
    if as_json:
        error = _own_error(outcome, diagnosis)
        fields = {
            "torch": str(target.version),
            "ending": outcome.ending.value,
            "steps": outcome.steps,
            "backwards": diagnosis.backwards,
            "findings": [text.as_json(finding) for finding in diagnosis.findings],
            "unwatched": diagnosis.unwatched,
            "unchecked": diagnosis.unchecked,
            "error": error and asdict(error),
        }
        output.emit(**encodable(fields | guard.account.fields()))
    closing = [*_summary(outcome, diagnosis, str(target.version)), *problems]
    closing += [*guard.account.refusal(str(outcome.error or "")), *guard.account.lines()]
    lines = text.render(diagnosis, plain) + [row for line in closing for row in wrap(plain(line))]
    output.say(["", *lines], err=as_json)
    return 1 if diagnosis.findings else 2 if problems else 0
