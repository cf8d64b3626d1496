"""`sweep`: which published results are asked for, and what in a new sweep is news."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from packaging.version import Version

from gradmatrix.corpus.modes import table
from gradmatrix.errors import GradmatrixError
from gradmatrix.results import baseline, sweeps, timelines
from gradmatrix.results.changes import REGRESSIONS
from gradmatrix.results.sweeps import Sweep
from gradmatrix.results.timelines import Change
from gradmatrix.runner import targets
from gradmatrix.runner.request import Request
from gradmatrix.runner.supply import Progress
from gradmatrix.runner.sweep import measure
from gradmatrix.worker.modes.table import EAGER


def _published_in(mode: str, request: Request, needed: bool) -> list[Path]:
    paths = sweeps.published_paths(mode)
    releases: set[Version] = set()
    if request.torch is not None:
        releases = {c.release.version for c in targets.choices(request.torch, request.index)}
    wanted = [
        (device, release)
        for device, release in paths
        if not request.device or device in request.device
        if not releases or release in releases
    ]
    lacking = [f"of torch {each}" for each in sorted(releases - {release for _, release in wanted})]
    lacking += [f"on {each}" for each in request.device or () if each not in dict(wanted)]
    if needed and (not wanted or (mode == EAGER and lacking)):
        where = "" if mode == EAGER else f" in {mode} mode"
        raise GradmatrixError(
            f"no sweep {lacking[0] if lacking else 'at all'} is published{where}. "
            "Leave out --published to measure it."
        )
    return [paths[key] for key in wanted]


def published(
    request: Request, names: Collection[str] | None, chosen: Sequence[str]
) -> list[Sweep]:
    """The published sweeps in the `chosen` modes. It is an error only if the first has none."""
    paths = (path for m in chosen for path in _published_in(m, request, needed=m == chosen[0]))
    return [sweep for sweep in sweeps.read_all(paths, names) if sweep.operators]


def held_to(sweep: Sweep) -> Sweep | None:
    """The published sweep nearest to it. A GPU's is held to the CPU's until it has its own."""
    paths = sweeps.published_paths(sweep.mode)
    for device in (sweep.device, "cpu"):
        releases = [release for each, release in paths if each == device]
        if release := baseline.nearest_of(Version(sweep.torch), releases):
            return sweeps.read(paths[device, release], sweep.operators)
    return None


def regressions(known: Sweep, sweep: Sweep) -> Iterator[Change]:
    return (change for change in timelines.changes(known, sweep) if change.group in REGRESSIONS)


def on_this_machine(
    known: Sweep, names: Collection[str], request: Request, progress: Progress
) -> Sweep:
    """The published sweep's release, measured here for these operators. Raises UnavailableError."""
    (choice,) = targets.choices(known.torch, request.index)
    chosen = {name: table(known.mode)[name] for name in names}
    target, cached = targets.of_release(choice, request.index), replace(request, no_cache=False)
    return measure(known.mode, chosen, target, known.device, cached, progress)
