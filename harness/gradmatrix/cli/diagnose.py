"""`gradmatrix diagnose`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from gradmatrix.cli import options, output
from gradmatrix.cli.scripts import ScriptCommand, announce, cases, named, only, prepared, running
from gradmatrix.errors import GradmatrixError
from gradmatrix.runner.request import Request
from gradmatrix.runner.targets import of_script
from gradmatrix.tools import diagnose as tool


@click.command(cls=ScriptCommand)
@click.argument("name", metavar="SCRIPT", required=False)
@running(steps=10)
@click.option("--verify", is_flag=True, help="Also check each call against finite differences.")
@cases
@options.as_json
def diagnose(
    name: str | None,
    modules: tuple[str, ...],
    verify: bool,
    cases_folder: Path | None,
    as_json: bool,
    **given: Any,
) -> int:
    """Name the lines that broke a script's gradients.

    Runs SCRIPT, unmodified, for a few steps: in the current environment, or with --python or
    --torch. Its own arguments follow `--`.
    """
    request = Request(**given)
    script = only(named([name] if name else [], modules, request.args))
    target, *others = of_script(request)
    if others:
        raise GradmatrixError(
            "diagnose runs on one release at a time. Give one --torch or one --python; "
            "`gradmatrix compare` sets two side by side."
        )
    steps = click.get_current_context().get_parameter_source("steps")
    may_go_on = steps is click.core.ParameterSource.DEFAULT
    with prepared(request, [target], [script], once=True) as (guard, (at,)):
        answer = tool.diagnose(guard, at, script, announce, verify, may_go_on, cases_folder)
    if as_json:
        output.emit(**answer.fields)
    output.say(["", *answer.lines], err=as_json)
    return answer.status
