"""`gradmatrix compare`."""

from __future__ import annotations

import shlex
from dataclasses import replace
from typing import Any

import click

from gradmatrix.cli import options, output
from gradmatrix.cli.scripts import ScriptCommand, announce, named, prepared, running
from gradmatrix.errors import GradmatrixError
from gradmatrix.report.evidence import plain
from gradmatrix.report.terminal import wrap
from gradmatrix.runner.request import Request
from gradmatrix.runner.scripts import encodable
from gradmatrix.runner.targets import of_script
from gradmatrix.tools.compare import cases, render, resumed, runs
from gradmatrix.tools.compare.answer import Verdict
from gradmatrix.worker.compare.layout import AGAINST, REGROUPED, RESUMED
from gradmatrix.worker.script import unchecked


def _resuming(against: str | None, words: str | None) -> list[str]:
    if words is not None and against != RESUMED:
        raise GradmatrixError("--resume-with is only for --against resumed. Add that option.")
    try:
        return shlex.split(words or "")
    except ValueError as error:
        raise GradmatrixError(f"--resume-with cannot be split into arguments: {error}.") from error


@click.command(cls=ScriptCommand)
@click.argument("names", metavar="SCRIPT [SCRIPT2]", nargs=-1)
@click.option(
    "--against",
    type=click.Choice(list(AGAINST)),
    help="Compare one script with itself: uncompiled, without activation checkpoints, with each "
    "step's samples in other groups, or resumed from its first checkpoint.",
)
@click.option(
    "--resume-with",
    metavar='"ARGS"',
    help="With --against resumed: the arguments that are added to make the script resume.",
)
@running(steps=5)
@click.option(
    "--precision",
    type=click.Choice(["both", "float64", "float32"]),
    default="both",
    show_default=True,
    help="float64 sees the smallest differences; float32 is the script as it stands.",
)
@click.option(
    "--seed",
    type=click.IntRange(0),
    default=0,
    show_default=True,
    help="Chooses the random draws, in place of the script's own seeds.",
)
@options.as_json
def compare(
    names: tuple[str, ...],
    modules: tuple[str, ...],
    against: str | None,
    resume_with: str | None,
    precision: str,
    seed: int,
    as_json: bool,
    **given: Any,
) -> int:
    """Compare a script's gradients on two releases, with a second script's, or with its own.

    The script is not modified. It runs twice in each precision, with the same weights, batches and
    random draws, and is stopped after --steps. A bug that both sides have is invisible.

    Exit status: 0 same, 1 different, 2 not-comparable, partly unchecked or bad usage.
    """
    request = Request(**given)
    if len(names + modules) > 2:
        raise GradmatrixError(
            f"{len(names + modules)} scripts were given. Give one or two, "
            "and their arguments after `--`."
        )
    scripts = named(names, modules, request.args)
    if len(scripts) == 1 and request.torch is None and not (request.python or against):
        raise GradmatrixError(
            "there is nothing to compare with. Give --torch OLD,NEW, or --python twice, "
            "or a second script, or --against."
        )
    last = replace(scripts[-1], args=(*scripts[-1].args, *_resuming(against, resume_with)))
    targets = of_script(request)
    labels = runs.labels(scripts, targets, against or "")
    with prepared(request, targets, scripts) as (guard, ready):
        first = runs.Side(labels[0], ready[0], scripts[0])
        second = runs.Side(labels[1], ready[-1], last)
        announce(
            "This runs your code past its first checkpoint, and then starts it again."
            if against == RESUMED
            else f"This runs your code twice in each precision, for up to {request.steps} steps, "
            "and again to confirm a difference."
        )
        plan = runs.Plan(guard, (first, second), seed, precision, announce, against or "")
        answer = (resumed if against == RESUMED else runs).compare(plan)
    # These two experiments name the cause themselves.
    is_open = answer.verdict is Verdict.DIFFERENT and against not in (REGROUPED, RESUMED)
    leads = cases.leads(answer, scripts, targets) if is_open else []
    if as_json:
        releases = [str(side.interpreter.target) for side in plan.sides]
        fields = render.fields(answer, leads) | guard.account.fields()
        output.emit(**encodable(fields), torch=releases)
    else:
        output.say(render.terminal(answer, leads))
    errors = " ".join(str(error) for error in answer.deciding.errors if error)
    found, failed = (answer.verdict is each for each in (Verdict.DIFFERENT, Verdict.NOT_COMPARABLE))
    status = unchecked.exit_status(found, failed, bool(answer.unchecked), request.allow_unchecked)
    advice = [unchecked.ADVICE] if status == 2 and not failed else []
    if said := [*advice, *guard.account.refusal(errors), *guard.account.lines()]:
        output.say(["", *(row for line in said for row in wrap(plain(line)))], err=as_json)
    return status
