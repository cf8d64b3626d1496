"""`gradmatrix gpu`, which `nox -s gpu` runs."""

from __future__ import annotations

import math
import shutil
import tempfile
import time
from pathlib import Path

import click

from gradmatrix.cli import options, output
from gradmatrix.errors import GradmatrixError
from gradmatrix.report.evidence import plain
from gradmatrix.report.terminal import wrap
from gradmatrix.results import archive
from gradmatrix.runner import gpu as hardware
from gradmatrix.runner import targets
from gradmatrix.runner.request import Request
from gradmatrix.tools.gpu import stages
from gradmatrix.tools.gpu.visit import SUMMARY, OutOfTime, Summary, Visit
from gradmatrix.worker.observe.places import shortened

_PACKING = 3.0
"""The seconds of the time limit that are kept for ending a command and packing the archive."""


def _minutes(c: click.Context, p: click.Parameter, minutes: float | None) -> float:
    if minutes is not None and not 0 < minutes < math.inf:
        raise click.BadParameter("it must be a positive number")
    return minutes or math.inf


def _open(out: Path) -> None:
    """A later visit may have only the archive of an earlier one."""
    if (out / SUMMARY).exists():
        return
    if taken := next(out.glob("*"), None):
        raise GradmatrixError(f"{taken} is not from this command. Choose another --out.")
    if (packed := archive.path_of(out)).exists():
        with tempfile.TemporaryDirectory() as name:
            if not (archive.unpack(packed, Path(name)) / SUMMARY).exists():
                raise GradmatrixError(f"{packed} is not from this command. Choose another --out.")
            shutil.copytree(name, out, dirs_exist_ok=True)


def _tell(summary: Summary, names: list[str], out: Path) -> int:
    ended = [summary.stages.get(name) for name in names]
    lines = [
        f"{name}: not finished."
        if result is None
        else f"{name}: {result.text}." + ["", " Look into it.", " It failed."][result.status]
        for name, result in zip(names, ended, strict=True)
    ]
    if None in ended:
        lines.append("Run the same command again to go on.")
    packed, logs = (shortened(str(path)) for path in (archive.path_of(out), out / "logs"))
    lines += [f"What each stage printed is in {logs}. Everything is also in {packed}."]
    output.say(row for line in lines for row in wrap(plain(line, 4000)))
    return max(2 if result is None else result.status for result in ended)


@click.command()
@click.option("--python", metavar="PATH", help="A Python with torch. [default: the current one]")
@click.option(
    "--device",
    default="cuda",
    metavar="NAME",
    callback=options.one_device,
    show_default=True,
    help="Any device that torch has. cpu rehearses the whole run.",
)
@click.option("--minutes", type=float, callback=_minutes, help="Stop cleanly within this time.")
@click.option(
    "--only",
    type=click.Choice(list(stages.STAGES)),
    multiple=True,
    help="Only this stage. Repeatable.",
)
@click.option(
    "--gpu-jobs",
    "jobs",
    type=click.IntRange(1),
    help="Processes on the GPU at once. [default: the cores, as far as its memory allows]",
)
@click.option(
    "--out",
    type=click.Path(file_okay=False, resolve_path=True, path_type=Path),
    default="gpu",
    show_default=True,
    help="The folder for the results. Its archive has the same name, with .zip.",
)
def gpu(
    python: str | None,
    device: str,
    minutes: float,
    only: tuple[str, ...],
    jobs: int | None,
    out: Path,
) -> int:
    """Run everything that waits for a GPU, with this machine's torch and no network.

    The stages come in order of value. The same command goes on where it stopped, also on another
    machine of the same kind if you bring the archive.

    Exit status: 0 all as expected, 1 something to look into, 2 a stage failed or is not finished.
    """
    deadline = time.monotonic() + 60 * minutes - _PACKING
    names = stages.chosen(device, only)
    target = targets.of_interpreter(python) if python else targets.current()
    if target is None or not isinstance(target.source, Path):
        raise GradmatrixError("the current environment has no torch. Name one with --python PATH.")
    if device == "cuda" and not python and not hardware.visible():
        raise GradmatrixError(f"{hardware.NO_GPU}. Name the Python with --python to try anyway.")
    _open(out)
    summary = Summary.of(out, str(target), device)
    jobs = jobs or min(Request().settings.jobs, hardware.room(device))
    with tempfile.TemporaryDirectory(prefix="gm-", ignore_cleanup_errors=True) as scratch:
        visit = Visit(target.source, summary, jobs, out, Path(scratch), deadline)

        def begin(stage: str) -> None:
            archive.pack(out)
            click.echo(f"torch {target} on {device}: {stage}", err=True)

        visit.save()
        try:
            stages.run(visit, names, begin)
        except OutOfTime:
            click.echo("The time is up.", err=True)
        finally:
            archive.pack(out)
    return _tell(summary, names, out)
