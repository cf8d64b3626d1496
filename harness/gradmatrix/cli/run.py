"""`gradmatrix run`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from gradmatrix import results
from gradmatrix.cli import options, output
from gradmatrix.cli.options import Request
from gradmatrix.corpus import selection
from gradmatrix.corpus.case import Case
from gradmatrix.files import write_atomically
from gradmatrix.report import conclusion, terminal
from gradmatrix.report.evidence import counted, plain
from gradmatrix.results import Finding, Sheet
from gradmatrix.runner import gpu, matrix
from gradmatrix.runner.targets import Target
from gradmatrix.verdict import UNMEASURED, Verdict
from gradmatrix.worker.job import OF_PLATFORM

DEFAULT_OUT = Path("gradmatrix-results")
_MOST_NAMED = 20
_MOST_FINDING_LINES = 8


@contextmanager
def _resumable() -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        click.echo("\nFinished cells of the corpus are cached: run again to resume.", err=True)
        raise


def measure(
    cases: Sequence[Case],
    targets: Sequence[Target],
    request: Request,
    keep: Callable[[Sheet], None],
    resume: Path | None = None,
) -> tuple[list[Sheet], bool]:
    """The sheets, and whether every environment could be had. `keep` sees each as it grows."""
    sheets, complete = [], True
    how = replace(request.options, resume=resume, save=keep)
    with (
        _resumable(),
        output.progress() as progress,
        closing(matrix.run(cases, targets, how, request.disk_budget, progress)) as run,
    ):
        for n, done in enumerate(run, 1):
            for sheet in done.sheets:
                keep(sheet)
            sheets += done.sheets
            complete &= not done.failed
            count = sum(len(sheet.cells) for sheet in done.sheets)
            state = "not run" if done.error else f"{count} cells, {done.cached} from the cache"
            progress.say(f"[{n}/{len(targets)}] torch {done.target}: {state}")
            if done.failed:
                output.complain(f"torch {done.target}: {done.error}")
    return sorted(sheets, key=lambda sheet: sheet.order), complete


def against_published(sheets: Sequence[Sheet]) -> tuple[list[Finding], list[Sheet]]:
    """The findings, and the sheets that have no published counterpart."""
    findings: list[Finding] = []
    unpublished = []
    for sheet in sheets:
        baseline = results.published_sheet(sheet.torch, sheet.device)
        findings += results.findings(sheet, baseline)
        if baseline is None:
            unpublished.append(sheet)
    return findings, unpublished


def _refused(sheet: Sheet, named_cases: bool, named_device: bool) -> bool:
    """Whether something that the user asked for by name is `not-run`."""
    reasons = [cell.reason for cell in sheet.cells if cell.verdict is Verdict.NOT_RUN]
    if all(reason.startswith(OF_PLATFORM) for reason in reasons):
        return False
    if sheet.environment:
        return named_cases
    return named_device and sheet.device == "cuda"


def _list_passed_over(paths: Sequence[Path]) -> None:
    if paths:
        names = ", ".join(os.path.relpath(path) for path in paths[:_MOST_NAMED])
        more = f" and {len(paths) - _MOST_NAMED} more" * (len(paths) > _MOST_NAMED)
        text = (
            f"Passed over, since they do not define `broken` and `expected`: {names}{more}. "
            "Name a plain script itself to run it."
        )
        output.say(terminal.wrap(plain(text)), err=True)


def _agreement(ran: Sequence[Sheet], unpublished: Sequence[Sheet], differs: bool) -> Iterator[str]:
    names = [f"{sheet.torch} {sheet.device}" for sheet in ran if sheet in unpublished]
    if names:
        yield from terminal.wrap(f"Nothing is published to compare with for {', '.join(names)}.")
    if not differs and len(names) < len(ran):
        yield "No verdict differs from the published one."


def _conclusion(
    sheets: Sequence[Sheet],
    findings: Sequence[Finding],
    agreement: Sequence[str],
    request: Request,
    out: Path,
) -> Iterator[str]:
    why = "--device leaves it out" if request.device else gpu.NO_GPU
    yield ""
    yield from conclusion.render(sheets, None if "cuda" in request.devices else why)
    yield from agreement
    if findings:
        changed = sum(finding.published is not None for finding in findings)
        heading = f"To act on ({counted(changed, 'verdict')} other than the published one):"
        lines = list(terminal.findings(findings, sheets, heading))
        yield from lines[:_MOST_FINDING_LINES]
        if len(lines) > _MOST_FINDING_LINES:
            yield f"  ... {counted(len(findings), 'cell')} in all, which --full lists."
    yield f"Open {plain(str(out / 'index.html'))} for every case, or add --full to list them."


@click.command()
@click.argument("words", metavar="[CASE|TOPIC|PATH]...", nargs=-1)
@options.measuring
@click.option(
    "--out",
    type=click.Path(file_okay=False, path_type=Path),
    default=DEFAULT_OUT,
    show_default=True,
    help="Where the results, index.html and matrix.md go.",
)
@options.junit
@click.option(
    "--resume", is_flag=True, help="Keep the corpus's cells that --out holds, and run the rest."
)
@click.option("--full", is_flag=True, help="List every case, even when the whole corpus is run.")
@options.brief
@options.as_json
def run(
    words: tuple[str, ...],
    out: Path,
    junit: Path | None,
    resume: bool,
    full: bool,
    brief: bool,
    as_json: bool,
    **given: Any,
) -> int:
    """Run cases on real torch releases.

    By default: the whole corpus, on 1.4.0, 1.5.1, 1.8.1, 1.10.2 and the latest release, on every
    device that works. That ends in a summary; named cases are listed with their evidence.
    """
    request = Request(**given)
    passed_over: list[Path] = []
    cases = selection.select(words, passed_over.append)
    _list_passed_over([path for path in passed_over if all(path != case.path for case in cases)])
    targets, usable = request.targets()
    if not targets:
        if as_json:
            output.emit_cells([], findings=[])
        return 2
    output.require_writable(out)
    if out == DEFAULT_OUT:
        write_atomically(out / ".gitignore", "*\n")
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)

    def keep(sheet: Sheet) -> None:
        path = results.path_of(out, sheet.torch, sheet.device)
        results.write(out, results.updated(results.read(path), sheet) if path.exists() else sheet)

    sheets, complete = measure(cases, targets, request, keep, out if resume else None)
    findings, unpublished = against_published(sheets)
    ran = [sheet for sheet in sheets if any(c.verdict not in UNMEASURED for c in sheet.cells)]
    of_corpus = any(case.topic for case in cases)
    agreement = list(_agreement(ran, unpublished, bool(findings))) if of_corpus else []
    output.write_pages(sheets, cases, findings, out, junit)
    if words or full or brief or as_json:
        output.present(sheets, findings, out, as_json, brief)
        if agreement:
            output.say(agreement, err=True)
    else:
        output.say(_conclusion(sheets, findings, agreement, request, out))
    if not ran:
        output.complain(
            "nothing ran: every cell is n/a or not-run. Try other releases with --torch."
        )
        return 2
    named = {str(target) for target in targets if target.named}
    cuda_ran = any(sheet.device == "cuda" for sheet in ran)
    refused = any(
        _refused(
            sheet, bool(words), bool(request.device) and (sheet.torch in named or not cuda_ran)
        )
        for sheet in sheets
    )
    if refused or not (usable and complete):
        return 2
    return 1 if findings else 0
