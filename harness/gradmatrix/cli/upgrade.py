"""`gradmatrix upgrade`."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import click

from gradmatrix import results
from gradmatrix.cli import options, output
from gradmatrix.cli.measuring import measure
from gradmatrix.cli.replaying import checked
from gradmatrix.cli.scripts import ScriptCommand, announce, named, only, running
from gradmatrix.cli.scripts import cases as cases_option
from gradmatrix.corpus import modes, selection
from gradmatrix.corpus.case import Case
from gradmatrix.corpus.operators import Operator
from gradmatrix.errors import GradmatrixError
from gradmatrix.files import write_atomically
from gradmatrix.report import table
from gradmatrix.results import Sheet, changes, sweeps
from gradmatrix.results.sweeps import Sweep
from gradmatrix.runner import sweep
from gradmatrix.runner.request import Request
from gradmatrix.scan.project import Scan, scan
from gradmatrix.shrinking.suspects import lines as written_lines
from gradmatrix.tools.upgrade import accepted, formats, machines, sides
from gradmatrix.tools.upgrade import operators as shifts
from gradmatrix.tools.upgrade.review import Gate, Review
from gradmatrix.tools.upgrade.script import known
from gradmatrix.tools.upgrade.script.check import Check
from gradmatrix.tools.upgrade.sides import Side
from gradmatrix.verdict import Verdict
from gradmatrix.worker.modes.table import EAGER
from gradmatrix.worker.modes.table import NAMES as MODES

_FILE = click.Path(dir_okay=False, path_type=Path)


def _measure(
    request: Request, cases: Mapping[str, Case], side: Side, ids: Collection[str]
) -> Sheet:
    click.echo(f"Measuring torch {side.target} on {side.device}.", err=True)
    on_device = replace(request, device=(side.device,))
    (sheet,), _ = measure([cases[name] for name in ids], [side.target], on_device)
    refused = [cell.reason for cell in sheet.cells if cell.verdict is Verdict.NOT_RUN]
    if sheet.environment is None and refused:
        raise GradmatrixError(
            f"torch {side.target} on {side.device} was not measured: {refused[0]}"
        )
    return sheet


def _sweep(
    request: Request, mode: str, listed: Mapping[str, Operator], side: Side, names: Collection[str]
) -> Sweep:
    how = "" if mode == EAGER else f" in {mode} mode"
    click.echo(f"Sweeping the operators of torch {side.target} on {side.device}{how}.", err=True)
    chosen = {name: listed[name] for name in names}
    limited = replace(request, timeout=sweep.TIMEOUT)
    with output.progress() as progress:
        return sweep.measure(mode, chosen, side.target, side.device, limited, progress)


def _scan(
    projects: Sequence[Path], cases: Sequence[Case], swept: shifts.Operators, check: Check | None
) -> Scan | None:
    if not projects:
        if not check:
            return None
        ran = check.recording.ran
        files = sorted(path for path in map(Path, ran) if path.is_file())
        return known.settled(scan(files, cases, swept.spots, ran), check, swept.shifts)
    found = scan(projects, cases, swept.spots)
    if not (found.files or found.unreadable):
        raise GradmatrixError(
            f"there is no Python file or notebook in {', '.join(map(str, projects))}. "
            "Give the folder that holds your code."
        )
    return known.settled(found, check, swept.shifts) if check else found


@click.command(cls=ScriptCommand)
@click.argument("old")
@click.argument("new")
@click.option(
    "--script",
    "name",
    metavar="FILE",
    help="Record this script's calls, and replay them on both sides. Its arguments follow `--`.",
)
@cases_option
@click.option(
    "--project",
    "projects",
    metavar="DIR",
    multiple=True,
    type=Path,
    help="Scan this code, and put the changes that may apply first. Repeatable.",
)
@click.option(
    "--case",
    "words",
    metavar="CASE|TOPIC|PATH",
    multiple=True,
    help="Only these. Your own case files are measured. Repeatable.",
)
@click.option(
    "--operator", "names", metavar="OPERATOR|FAMILY", multiple=True, help="Only these. Repeatable."
)
@options.modes("Also measure these modes of the sweep, where they are not published.")
@click.option(
    "--device",
    default="cpu",
    metavar="NAME",
    callback=options.one_device,
    show_default=True,
    help="cpu, cuda, mps, xpu or any other device that torch has. Cases know only the first two.",
)
@click.option(
    "--accepted", "file", type=_FILE, help="A file of changes that do not fail the check."
)
@click.option("--accept", is_flag=True, help="Add what fails the check now to that file.")
@click.option("--strict", is_flag=True, help="Fail on conventions, old wrongs and warnings too.")
@click.option(
    "--only-project",
    is_flag=True,
    help="Fail only on what may apply to --project, and on the operators that it calls.",
)
@click.option("--all", "everything", is_flag=True, help="Leave nothing out of the terminal.")
@click.option("--markdown", type=_FILE, help="Also write Markdown here; `-` prints it instead.")
@options.junit
@options.as_json
@running(steps=3)
@click.option(
    "--recording-limit",
    "limit",
    metavar="SIZE",
    default="1GB",
    show_default=True,
    callback=options.size,
    help="The most of the script's tensors that is recorded.",
)
def upgrade(
    old: str,
    new: str,
    name: str | None,
    modules: tuple[str, ...],
    limit: int,
    cases_folder: Path | None,
    projects: tuple[Path, ...],
    words: tuple[str, ...],
    names: tuple[str, ...],
    named_modes: tuple[str, ...],
    device: str,
    file: Path | None,
    accept: bool,
    strict: bool,
    only_project: bool,
    everything: bool,
    markdown: Path | None,
    junit: Path | None,
    as_json: bool,
    **given: Any,
) -> int:
    """List what changes between two torch releases.

    OLD and NEW are each a release (1.13, 2.4.1, latest) or the path of a Python that has torch,
    with a device after it, such as `:cuda`, if you like. What is published is not measured again.

    With --script or -m, your script runs for a few steps in the current environment, or in that
    of --python or --torch, and the calls that it makes are replayed on both sides. It is also
    started on NEW, as it is written.

    Exit status: 0 nothing to act on, 1 a regression, 2 something of yours was not checked.
    """
    request = Request(**given)
    script = only(named([name] if name else [], modules, request.args)) if name or modules else None
    for_script = (
        request.args,
        request.python,
        request.torch,
        request.packages,
        request.requirements,
        request.keep_files,
        cases_folder,
    )
    for wrong, message in (
        (accept and not file, "--accept needs --accepted FILE, to write to."),
        (only_project and not (projects or script), "--only-project needs --project DIR."),
        (any(for_script) and not script, "The options for running a script need --script FILE."),
        (as_json and markdown == Path("-"), "--json and `--markdown -` both print. Drop one."),
    ):
        if wrong:
            raise click.UsageError(message)
    both = [sides.parse(word, device, request.index) for word in (old, new)]
    cases = {case.id: case for case in selection.select(words) if words or not names}
    chosen = modes.select(names, MODES) if names or not words else {}
    ids = {path.stem for path in selection.corpus_paths()} | cases.keys()
    ids |= {*modes.table(EAGER), *modes.table(modes.PROGRAMS)}
    rules = accepted.read(file, ids) if file and (file.exists() or not accept) else []
    published = results.published()
    check = checked(request, script, both, limit, cases_folder) if script else None
    # What follows has a time limit for each variant, and not the script's.
    request = replace(request, torch=None, python=(), packages=(), timeout=Request.timeout)
    run = partial(_measure, request, cases)
    of_cases = [side.for_cases for side in both]
    (a, ran_a), (b, ran_b) = (sides.sheet(side, cases, published, run) for side in of_cases)
    ran, swept = [ran_a, ran_b], shifts.Operators()
    sheets = machines.confirmed(of_cases, [a, b], run)
    (a, b), of_machine, unconfirmed = sheets.sides, sheets.of_machine, sheets.unchecked
    for mode, listed in chosen.items():
        paths = [sides.published_sweep(side, mode) for side in both]
        if mode not in (EAGER, *named_modes) and not all(paths):
            swept = swept.beside(mode, shifts.Operators())
            continue
        run_sweep = partial(_sweep, request, mode, listed)
        stored = [
            sweeps.read(path, listed) if path else run_sweep(side, listed)
            for side, path in zip(both, paths, strict=True)
        ]
        ran = [before or path is None for before, path in zip(ran, paths, strict=True)]
        confirmed = machines.confirmed(both, stored, run_sweep)
        swept = swept.beside(mode, shifts.between(*confirmed.sides))
        of_machine += confirmed.of_machine
        unconfirmed += confirmed.unchecked
    review = Review(
        old=a,
        new=b,
        measured=[f"{s.target} on {s.device}" for s, now in zip(both, ran, strict=True) if now],
        releases=table.releases([a, b, *published]),
        cases=cases,
        comparison=changes.between(a, b, published),
        scan=_scan(projects, list(cases.values()), swept, check),
        gate=Gate(strict, only_project, rules, request.allow_unchecked),
        operators=swept,
        script=check,
        of_machine=of_machine,
        unconfirmed=unconfirmed,
        devices=(both[0].device, both[1].device),
    )
    if file and accept:
        accepted.add(file, review.blocking, review.title)
        review = replace(review, gate=replace(review.gate, accepted=accepted.read(file, ids)))
    _present(review, everything, markdown, junit, as_json)
    for line in written_lines(check.written) if check else ():
        announce(line)
    found = review.comparison
    compared = found.changes or found.failing_on_both or found.unchanged or swept.compared
    if not (check or compared or review.faulty):
        output.complain("nothing could be compared. `--all` says why for each variant.")
        return 2
    return review.status


def _present(
    review: Review, everything: bool, markdown: Path | None, junit: Path | None, as_json: bool
) -> None:
    if markdown == Path("-"):
        click.echo(formats.pull_request(review), nl=False)
    elif as_json:
        output.emit(**formats.fields(review))
        output.say([*formats.answer(review), *formats.summary(review)], err=True)
    else:
        output.say(formats.terminal(review, everything))
    if markdown and markdown != Path("-"):
        write_atomically(markdown, formats.pull_request(review))
    if junit:
        write_atomically(junit, formats.junit(review))
