"""`gradmatrix publish`, which `nox -s publish` runs."""

from __future__ import annotations

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import click

from gradmatrix import results
from gradmatrix.cli import options, output
from gradmatrix.cli.measuring import measure, sweep_each
from gradmatrix.corpus import selection
from gradmatrix.corpus.case import Case
from gradmatrix.errors import GradmatrixError
from gradmatrix.locations import IN_CHECKOUT, REPORTS
from gradmatrix.report import publishing, terminal
from gradmatrix.results import archive, baseline, merging, sweeps
from gradmatrix.runner.request import Request
from gradmatrix.runner.sweep import TIMEOUT
from gradmatrix.runner.targets import Target
from gradmatrix.tools import publish as tool


def _cases(corpus: Sequence[Case], folders: Sequence[Path], request: Request, partial: bool) -> int:
    if folders:
        sheets = merging.merge((p for run in folders for p in results.paths_in(run)), corpus)
        complete = True
    else:
        chosen, usable = options.matrix_targets(request, default="all")
        sheets, complete = measure(corpus, chosen, request, None if request.no_cache else REPORTS)
        complete &= usable
    sheets = tool.offered(sheets, corpus, request, partial)
    wholes = [
        publishing.on_top(s, corpus)
        if s.environment and not publishing.stale_cases(s, corpus)
        else s
        for s in sheets
    ]
    objections = [line for sheet in wholes for line in publishing.objections(sheet, corpus)]
    if objections or not complete or not sheets:
        if objections and any(sheet.device == "cuda" for sheet in sheets):
            objections.append("--device cuda leaves out CPU results, and --partial unfit cases.")
        output.complain("\n  ".join(["nothing was published.", *objections]))
        return 1 if complete and sheets else 2
    changes = baseline.audit(sheets).findings
    for sheet in wholes:
        results.write(REPORTS, sheet)
    if changes:
        output.say(terminal.findings(changes, sheets, heading="Verdicts that changed:"))
    output.say(terminal.summary(sheets))
    return 0


def _add_sweeps(paths: Sequence[Path], request: Request) -> None:
    for sweep in sweeps.read_all(paths):
        if sweep.device not in results.DEVICES:
            raise GradmatrixError(
                f"a sweep on {sweep.device} is not published: reports/ holds cpu and cuda."
            )
        if sweep.device in (request.device or results.DEVICES):
            publishing.add_sweep(sweep)


def _sweep(target: Target, device: str, mode: str, request: Request) -> bool:
    """Sweep and publish the operators that are stale. False if that could not be done."""
    stale, basis = tool.due(str(target), device, mode, afresh=request.no_cache)
    if not stale:
        return True
    here = replace(request, timeout=TIMEOUT, device=(device,))
    return sweep_each({mode: stale}, [target], here, publishing.add_sweep, lambda *_: basis)[1]


def _sweeps(request: Request) -> int:
    chosen, complete = options.matrix_targets(request, default="all")
    for target, device in product(chosen, request.devices):
        # Old releases cannot drive a new GPU, which must not hold back the rest.
        is_optional = device == "cuda" and not request.device
        for mode in publishing.due_modes(str(target)):
            complete &= _sweep(target, device, mode, request) or is_optional
    return 0 if complete else 2


@click.command()
@options.measuring
@click.option(
    "--from",
    "folders",
    metavar="DIR|ZIP",
    multiple=True,
    type=Path,
    help="Publish the results of a run made elsewhere, such as the archive of `gradmatrix gpu`.",
)
@click.option(
    "--partial",
    is_flag=True,
    help="Publish a CUDA sheet without the cases that stand in its way, which become not-run.",
)
@click.option(
    "--only", type=click.Choice(["cases", "sweep"]), help="Measure only the cases, or the sweep."
)
@click.option("--render", is_flag=True, help="Measure no cell; only render reports/ again.")
def publish(
    folders: tuple[Path, ...], partial: bool, only: str | None, render: bool, **given: Any
) -> int:
    """Measure the cases and operators that changed, on all releases, and rewrite reports/.

    An edit to prose, comments or hints needs no torch. --no-cache measures every cell again.
    """
    if not IN_CHECKOUT:
        raise GradmatrixError("only a checkout can publish. Use `gradmatrix run --out DIR`.")
    request = Request(**given)
    scratch = Path(click.get_current_context().with_resource(tempfile.TemporaryDirectory()))
    folders = tuple(
        archive.unpack(path, scratch / str(n) / path.name) if path.suffix == ".zip" else path
        for n, path in enumerate(folders)
    )
    corpus = selection.select([])
    swept = [path for run in folders for path in sweeps.paths_in(run)]
    if swept and not any(any(run.rglob("torch-*.json")) for run in folders):
        only = only or "sweep"
    if folders and only == "sweep" and not swept:
        raise GradmatrixError("--from holds no sweep. Give a folder that `sweep --out` wrote.")
    if not render and only != "sweep" and (status := _cases(corpus, folders, request, partial)):
        return status
    if not render and only != "cases":
        if folders:
            _add_sweeps(swept, request)
        elif status := _sweeps(request):
            return status
    with output.progress() as progress:
        tool.finish(corpus, request, progress)
    return 0
