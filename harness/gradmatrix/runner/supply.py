"""Getting an interpreter ready: saying what will be downloaded, and building it."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from gradmatrix.errors import UnavailableError
from gradmatrix.locations import home
from gradmatrix.releases import build, resolve, store
from gradmatrix.releases.resolve import Recipe, Resolution
from gradmatrix.runner.request import Request
from gradmatrix.runner.targets import Target
from gradmatrix.sizes import format_size


@dataclass(frozen=True)
class Progress:
    """Callbacks by which long work tells the user what it is doing. By default, they do nothing."""

    say: Callable[[str], None] = lambda text: None
    status: Callable[[str, str | None], None] = lambda subject, text: None
    """What is happening to a subject now; None once it is over."""
    meanwhile: Callable[[], object] = lambda: None
    """Called when a worker has begun to import torch, which leaves time for other work."""


@dataclass(frozen=True)
class Interpreter:
    """A Python that has torch, ready to run."""

    target: Target
    python: Path
    layers: tuple[Path, ...] = ()
    """Folders of packages that go before its own."""
    fallbacks: tuple[Path, ...] = ()
    """Folders of packages that go after its own."""


Surveyed = dict[str, Resolution | UnavailableError]
"""What each environment that is not on disk would download, or why it cannot be had, by name."""


def survey(targets: Iterable[Target], budget: int | None, progress: Progress) -> Surveyed:
    """Resolve what is not on disk, refuse what cannot fit, and announce the rest."""
    recipes = (target.source for target in targets if isinstance(target.source, Recipe))
    missing = [recipe for recipe in recipes if not store.has(recipe.name)]
    in_store = store.used() if missing else 0
    found: Surveyed = {}
    lines: list[str] = []
    wheels: dict[str, int | None] = {}
    for recipe in missing:
        progress.status("Asking the package index", f"torch {recipe.release}")
        try:
            resolution = found[recipe.name] = resolve.resolve(recipe)
            store.require_room(resolution.disk, budget, in_store)
        except UnavailableError as error:
            found[recipe.name] = error
            continue
        sizes = [size for size in resolution.wheels.values() if size is not None]
        size = format_size(sum(sizes)) if len(sizes) == len(resolution.wheels) else "size not given"
        python = "" if resolution.python else f", and Python 3.{recipe.release.pythons[0]}"
        lines.append(f"  torch {recipe.release}: {len(resolution.wheels)} wheels, {size}{python}")
        wheels |= resolution.wheels
    progress.status("Asking the package index", None)
    if lines:
        known = None not in wheels.values()
        total = f" about {format_size(sum(filter(None, wheels.values())))}" if known else ""
        most = format_size(store.limit(budget, in_store))
        progress.say("\n".join([f"Will download{total} to {home()} (kept under {most}):", *lines]))
    return found


def lease(target: Target, site: build.Site, surveyed: Surveyed) -> store.Lease:
    """Builds the environment if need be, and holds off its eviction."""
    if isinstance(target.source, Path):
        return store.Lease(target.source)
    resolution = surveyed.get(target.name)
    if isinstance(resolution, UnavailableError):
        raise resolution
    return build.acquire(target.source, site, resolution)


@contextmanager
def ready(target: Target, request: Request, progress: Progress) -> Iterator[Interpreter]:
    """Survey and lease a single target, for the length of the block."""
    subject = f"torch {target}"
    site = build.Site(request.disk_budget, partial(progress.status, subject))
    try:
        held = lease(target, site, survey([target], site.budget, progress))
    except UnavailableError as error:
        raise UnavailableError(f"{subject}: {error}") from error
    finally:
        progress.status(subject, None)
    try:
        yield Interpreter(target, held.python)
    finally:
        held.release()
