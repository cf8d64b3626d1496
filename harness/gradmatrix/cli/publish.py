"""`gradmatrix publish`, which `nox -s publish` runs."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from gradmatrix import graphs, publishing, results
from gradmatrix.cli import options, output
from gradmatrix.cli.envs import obtain
from gradmatrix.cli.options import Request
from gradmatrix.cli.run import against_published, measure
from gradmatrix.corpus import selection, threads
from gradmatrix.corpus.case import Case
from gradmatrix.errors import GradmatrixError
from gradmatrix.locations import IN_CHECKOUT, REPORTS
from gradmatrix.report import terminal
from gradmatrix.results import Sheet
from gradmatrix.runner import trace
from gradmatrix.runner.targets import recipe_for


def _trace(corpus: Sequence[Case], sheets: Sequence[Sheet], request: Request) -> None:
    """Bring the graphs of the threads' cases up to date."""
    stored = {name: (graph.hash, graph.torch) for name, graph in graphs.read(REPORTS).items()}
    for case in corpus:
        torch = trace.release_for(case, sheets) if case.id in threads.IDS else None
        if torch and stored.get(case.id) != (case.hash, torch):
            (choice,) = options.choices(torch, request.index)
            with output.progress() as progress:
                progress.say(f"Tracing the graph of {case.id} on torch {torch}")
                lease = obtain(recipe_for(choice, request.index), request.disk_budget, progress)
            try:
                graphs.write(REPORTS, trace.trace(case, torch, lease.python))
            finally:
                lease.release()


def _finish(corpus: Sequence[Case], request: Request) -> None:
    sheets = publishing.current_sheets(corpus)
    _trace(corpus, sheets, request)
    publishing.render(sheets, corpus)
    for sheet in sheets:
        if stale := publishing.stale_cases(sheet, corpus):
            click.echo(f"Still stale on {sheet.torch} {sheet.device}: {', '.join(stale[:5])}")


@click.command()
@options.measuring
@click.option(
    "--from",
    "folders",
    metavar="DIR",
    multiple=True,
    type=Path,
    help="Publish the results of a run made elsewhere, such as on a GPU machine.",
)
@click.option(
    "--partial",
    is_flag=True,
    help="Publish a CUDA sheet without the cases that stand in its way, which become not-run.",
)
@click.option("--render", is_flag=True, help="Measure no cell; only render reports/ again.")
def publish(folders: tuple[Path, ...], partial: bool, render: bool, **given: Any) -> int:
    """Measure the corpus, by default on all releases, and rewrite reports/."""
    if not IN_CHECKOUT:
        raise GradmatrixError("only a checkout can publish. Use `gradmatrix run --out DIR`.")
    request = Request(**given)
    corpus = selection.select([])
    if render:
        _finish(corpus, request)
        return 0
    if folders:
        sheets = results.merge(path for run in folders for path in results.paths_in(run))
        complete = True
    else:
        targets, usable = request.targets(default="all")
        sheets, complete = measure(corpus, targets, request, keep=lambda sheet: None)
        complete &= usable
    if request.device:
        sheets = [sheet for sheet in sheets if sheet.device in request.device]
    else:
        # Old releases cannot drive a new GPU, which must not hold back the rest.
        sheets = [sheet for sheet in sheets if sheet.environment or sheet.device == "cpu"]
    if partial:
        sheets = [publishing.held_back(s) if s.device == "cuda" else s for s in sheets]
    objections = [line for sheet in sheets for line in publishing.objections(sheet, corpus)]
    if objections or not complete or not sheets:
        if objections and any(sheet.device == "cuda" for sheet in sheets):
            objections.append("--device cuda leaves out CPU results, and --partial unfit cases.")
        output.complain("\n  ".join(["nothing was published.", *objections]))
        return 1 if complete and sheets else 2
    changes, _ = against_published(sheets)
    for sheet in sheets:
        results.write(REPORTS, publishing.on_top(sheet, corpus))
    if changes:
        output.say(terminal.findings(changes, sheets, heading="Verdicts that changed:"))
    output.say(terminal.summary(sheets))
    _finish(corpus, request)
    return 0
