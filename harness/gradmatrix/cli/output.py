"""Where a command's words go. With `--json`, stdout is one object and all else is on stderr."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from gradmatrix.corpus.case import Case
from gradmatrix.credentials import hidden
from gradmatrix.errors import GradmatrixError
from gradmatrix.files import write_atomically
from gradmatrix.locations import REPORTS
from gradmatrix.report import terminal
from gradmatrix.report.evidence import plain
from gradmatrix.results import FORMAT, Sheet
from gradmatrix.results.baseline import Finding
from gradmatrix.runner.supply import Progress

DEFAULT_OUT = Path("gradmatrix-results")
_QUIET_SECONDS = 30


def complain(message: str) -> None:
    lines = (
        " " * (len(line) - len(line.lstrip())) + plain(line)
        for line in hidden(message).splitlines()
    )
    click.echo("error: " + "\n".join(lines), err=True)


def say(lines: Iterable[str], err: bool = False) -> None:
    click.echo("\n".join(lines), err=err, color=False if os.environ.get("NO_COLOR") else None)


def emit(**fields: Any) -> None:
    sys.stdout.buffer.write(msgspec.json.encode({"format": FORMAT, **fields}) + b"\n")


def emit_cells(sheets: Sequence[Sheet], **fields: Any) -> None:
    """Written a sheet at a time, so that a large matrix is never in memory as text."""
    environments = [
        {"torch": s.torch, "device": s.device, **msgspec.structs.asdict(s.environment)}
        for s in sheets
        if s.environment
    ]
    cases = {name: record for sheet in sheets for name, record in sheet.cases.items()}
    head = {"format": FORMAT, **fields, "environments": environments, "cases": cases}
    write = sys.stdout.buffer.write
    write(msgspec.json.encode(head)[:-1] + b',"cells":[')
    for n, sheet in enumerate(sheet for sheet in sheets if sheet.cells):
        write((b"," if n else b"") + msgspec.json.encode(sheet.cells)[1:-1])
    write(b"]}\n")


def require_writable(folder: Path, pages: str = "index.html", data: str = "results") -> None:
    """Fail before a long run rather than after it."""
    if folder.resolve() == REPORTS:
        raise GradmatrixError(
            f"{folder} holds the published results, which only `nox -s publish` rewrites. "
            "Choose another --out."
        )
    page = folder / pages
    if page.is_file() and b'content="gradmatrix"' not in page.read_bytes():
        raise GradmatrixError(
            f"{page} is not a gradmatrix report, and would be overwritten. Choose another --out."
        )
    (folder / data).mkdir(parents=True, exist_ok=True)
    if not os.access(folder / data, os.W_OK):
        raise GradmatrixError(f"{folder} is not writable. Choose another --out.")
    if folder == DEFAULT_OUT:
        write_atomically(folder / ".gitignore", "*\n")


def prepare_pages(cases: Sequence[Case]) -> None:
    from gradmatrix.report import folder

    folder.prepare(cases)


def write_pages(
    sheets: Sequence[Sheet],
    cases: Sequence[Case],
    findings: Sequence[Finding],
    out: Path,
    junit: Path | None,
) -> None:
    from gradmatrix.report import folder
    from gradmatrix.report import junit as junit_report

    for path, content in folder.of_run(sheets, cases):
        write_atomically(out / path, content)
    if junit:
        write_atomically(junit, junit_report.render(sheets, findings))


def present(
    sheets: Sequence[Sheet],
    findings: Sequence[Finding],
    out: Path,
    as_json: bool,
    brief: bool,
    **fields: Any,
) -> None:
    if as_json:
        keys = ("case", "variant", "torch", "device", "verdict")
        listed = [
            {k: getattr(f.cell, k) for k in keys} | {"published": f.published, "message": f.message}
            for f in findings
        ]
        emit_cells(sheets, findings=listed, **fields)
        say(terminal.summary(sheets), err=True)
    else:
        say(terminal.matrix(sheets, brief))
    if findings:
        say(terminal.findings(findings, sheets), err=as_json)
    click.echo(f"Results, index.html and matrix.md are in {plain(str(out))}", err=True)


@contextmanager
def _live() -> Iterator[Progress]:
    from rich import progress as rich
    from rich.console import Console

    console = Console(stderr=True, markup=False, highlight=False, emoji=False)
    text = rich.TextColumn("{task.description}", markup=False)
    columns = (rich.SpinnerColumn("line"), rich.TimeElapsedColumn(), text)
    tasks: dict[str, rich.TaskID] = {}
    with rich.Progress(*columns, console=console, transient=True, refresh_per_second=4) as display:

        def status(subject: str, text: str | None) -> None:
            if subject not in tasks:
                tasks[subject] = display.add_task("", total=None)
            display.update(tasks[subject], description=f"{subject}: {text}", visible=bool(text))

        yield Progress(console.print, status)


@contextmanager
def progress() -> Iterator[Progress]:
    """A live display on a terminal; in a log, a line for each stage and one now and then."""
    if sys.stderr.isatty():
        with _live() as live:
            yield live
        return
    last: dict[str, tuple[str, float]] = {}

    def status(subject: str, text: str | None) -> None:
        if text is None:
            return
        stage, (earlier, when) = text.split()[0].rstrip(","), last.get(subject, ("", 0.0))
        if stage != earlier or time.monotonic() - when > _QUIET_SECONDS:
            last[subject] = (stage, time.monotonic())
            click.echo(f"{subject}: {text}", err=True)

    yield Progress(lambda text: click.echo(text, err=True), status)
