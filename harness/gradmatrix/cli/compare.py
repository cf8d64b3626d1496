"""`gradmatrix compare`."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from gradmatrix.cli import options, output
from gradmatrix.compare import cases, render, runs
from gradmatrix.compare.answer import Verdict
from gradmatrix.errors import GradmatrixError
from gradmatrix.report.evidence import plain
from gradmatrix.report.terminal import wrap
from gradmatrix.runner.targets import Target
from gradmatrix.scripts.command import Request, ScriptCommand, announce, running
from gradmatrix.scripts.launch import Script, encodable, script_at

_STATUS = {Verdict.SAME: 0, Verdict.DIFFERENT: 1, Verdict.NOT_COMPARABLE: 2}


def _labels(scripts: Sequence[Script], targets: Sequence[Target]) -> list[str]:
    if len(scripts) == 2:
        if len(targets) != 1:
            raise GradmatrixError(
                f"two scripts are compared on one release, and {len(targets)} were given. "
                "Change one thing at a time: the script or the release."
            )
        if scripts[0].path.samefile(scripts[1].path):
            raise GradmatrixError(f"{scripts[0].name} was given twice. Give two different scripts.")
        return [script.name for script in scripts]
    if len(targets) != 2:
        raise GradmatrixError(
            f"one script is compared on two releases, and this names {len(targets)}. Give "
            "--torch OLD,NEW, or --python twice, or one of each, or a second script."
        )
    if targets[0].source == targets[1].source:
        raise GradmatrixError(f"both sides are the same torch {targets[0]}. Give two releases.")
    alike = targets[0].version == targets[1].version
    return [
        f"torch {t} ({t.source})" if alike and isinstance(t.source, Path) else f"torch {t}"
        for t in targets
    ]


@click.command(cls=ScriptCommand)
@click.argument("names", metavar="SCRIPT [SCRIPT2]", nargs=-1, required=True)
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
def compare(names: tuple[str, ...], precision: str, seed: int, as_json: bool, **given: Any) -> int:
    """Compare a script's gradients on two releases, or two scripts' on one.

    The script is not modified. It runs twice in each precision, with the same weights, batches and
    random draws, and is stopped after --steps. A bug that both sides have is invisible.

    Exit status: 0 same, 1 different, 2 not-comparable or bad usage.
    """
    request = Request(**given)
    if len(names) > 2:
        raise GradmatrixError(
            f"{len(names)} scripts were given. Give one or two, and their arguments after `--`."
        )
    scripts = [script_at(name, request.args) for name in names]
    if len(scripts) == 1 and request.torch is None and not request.python:
        raise GradmatrixError(
            "there is nothing to compare with. Give --torch OLD,NEW, or --python twice, "
            "or a second script."
        )
    targets = request.targets()
    labels = _labels(scripts, targets)
    with ExitStack() as stack:
        ready = [stack.enter_context(request.interpreter(target)) for target in targets]
        first = runs.Side(labels[0], ready[0], scripts[0])
        second = runs.Side(labels[1], ready[-1], scripts[-1])
        guard = stack.enter_context(request.guard(scripts))
        announce(
            f"This runs your code twice in each precision, for up to {request.steps} steps, "
            "and again to confirm a difference."
        )
        plan = runs.Plan(
            guard, (first, second), request.steps, request.timeout, seed, precision, announce
        )
        answer = runs.compare(plan)
    leads = cases.leads(answer, scripts, targets) if answer.verdict is Verdict.DIFFERENT else []
    if as_json:
        releases = [str(side.interpreter.target) for side in plan.sides]
        fields = render.fields(answer, leads) | guard.account.fields()
        output.emit(**encodable(fields), torch=releases)
    else:
        output.say(render.terminal(answer, leads))
    errors = " ".join(str(error) for error in answer.deciding.errors if error)
    if said := [*guard.account.refusal(errors), *guard.account.lines()]:
        output.say(["", *(row for line in said for row in wrap(plain(line)))], err=as_json)
    return _STATUS[answer.verdict]
