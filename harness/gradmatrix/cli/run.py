"""`gradmatrix run`."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache, partial
from pathlib import Path
from typing import Any

import click

from gradmatrix.cli import options, output
from gradmatrix.cli.measuring import measure
from gradmatrix.corpus import selection
from gradmatrix.files import some
from gradmatrix.releases.layers import NOT_INSTALLED
from gradmatrix.report import conclusion, terminal
from gradmatrix.report.evidence import plain
from gradmatrix.results import Sheet, baseline, merging
from gradmatrix.runner import gpu
from gradmatrix.runner.request import Request
from gradmatrix.verdict import Verdict
from gradmatrix.worker.case.job import OF_PLATFORM
from gradmatrix.worker.observe.places import shortened

_MOST_NAMED = 20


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
        names = some([shortened(str(path)) for path in paths], _MOST_NAMED)
        text = (
            f"Passed over, since they do not define `broken` and `expected`: {names}. "
            "Name a plain script itself to run it."
        )
        output.say(terminal.wrap(plain(text)), err=True)


@click.command()
@click.argument("words", metavar="[CASE|TOPIC|PATH]...", nargs=-1)
@options.measuring
@options.guarding
@options.out("Where the results, index.html and matrix.md go.")
@options.junit
@click.option(
    "--resume", is_flag=True, help="Keep the corpus's cells that --out holds, and run the rest."
)
@click.option("--slow", is_flag=True, help="With the whole corpus, also run its slow cases.")
@click.option(
    "--allow-unchecked",
    is_flag=True,
    help="With the whole corpus, do not fail because a case's packages cannot be installed.",
)
@click.option("--full", is_flag=True, help="List every case, even when the whole corpus is run.")
@options.brief
@options.as_json
def run(
    words: tuple[str, ...],
    out: Path,
    junit: Path | None,
    resume: bool,
    slow: bool,
    allow_unchecked: bool,
    full: bool,
    brief: bool,
    as_json: bool,
    **given: Any,
) -> int:
    """Run cases on real torch releases.

    By default: the corpus without its slow cases, on 1.4.0, 1.5.1, 1.8.1, 1.10.2 and the latest
    release, on every device that works. That ends in a summary; named cases are listed with their
    evidence.
    """
    request = Request(**given)
    passed_over: list[Path] = []
    cases = selection.select(words, passed_over.append)
    _list_passed_over([path for path in passed_over if all(path != case.path for case in cases)])
    left_out = [] if words or slow else [case.id for case in cases if case.settings.slow]
    cases = [case for case in cases if case.id not in left_out]
    targets, usable = options.matrix_targets(request)
    if not targets:
        if as_json:
            output.emit_cells([], findings=[], left_out=left_out)
        return 2
    output.require_writable(out)
    if junit:
        junit.parent.mkdir(parents=True, exist_ok=True)

    keep = partial(merging.keep, out=out)
    prepare = cache(partial(output.prepare_pages, cases))
    sheets, complete = measure(cases, targets, request, out if resume else None, keep, prepare)
    audit = baseline.audit(sheets)
    findings, ran = audit.findings, [sheet for sheet in sheets if sheet.ran]
    of_corpus = any(case.topic for case in cases)
    agreement = list(conclusion.agreement(sheets, audit)) if of_corpus else []
    output.write_pages(sheets, cases, findings, out, junit)
    if words or full or brief or as_json:
        output.present(sheets, findings, out, as_json, brief, left_out=left_out)
        if closing := [*agreement, *conclusion.left_for_later(left_out)]:
            output.say(closing, err=True)
    else:
        why = "--device leaves it out" if request.device else gpu.NO_GPU
        without_cuda = None if "cuda" in request.devices else why
        output.say(
            ["", *conclusion.render(sheets, audit, without_cuda, left_out, out / "index.html")]
        )
    if not ran:
        refused = any(c.verdict is Verdict.NOT_RUN for sheet in sheets for c in sheet.cells)
        advice = "Each gives its reason." if refused else "Try other releases with --torch."
        output.complain(f"nothing ran: every cell is n/a or not-run. {advice}")
        return 2
    named = {str(target) for target in targets if target.named}
    cuda_ran = any(sheet.device == "cuda" for sheet in ran)
    refused = any(
        _refused(
            sheet, bool(words), bool(request.device) and (sheet.torch in named or not cuda_ran)
        )
        for sheet in sheets
    )
    lacking = {c.case for sheet in ran for c in sheet.cells if c.reason.startswith(NOT_INSTALLED)}
    if lacking and not (words or allow_unchecked):
        output.complain(
            f"the packages of {some(sorted(lacking), _MOST_NAMED)} could not be installed. "
            "To accept that these did not run, add --allow-unchecked."
        )
        return 2
    if refused or not (usable and complete):
        return 2
    return 1 if findings else 0
