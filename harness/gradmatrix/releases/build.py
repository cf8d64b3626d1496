"""Building an environment."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout

from gradmatrix.errors import UnavailableError
from gradmatrix.releases import interpreters, resolve, stack, store, uv
from gradmatrix.releases.resolve import Recipe, Resolution


@dataclass(frozen=True)
class Site:
    """The terms on which builds happen."""

    budget: int | None
    status: Callable[[str], None]
    """Told what the build is doing now."""
    cancelled: threading.Event = field(default_factory=threading.Event)


def _pause(site: Site, why: str) -> None:
    site.status(why)
    if site.cancelled.wait(1):
        raise UnavailableError("the run was stopped")


@contextmanager
def building(site: Site) -> Iterator[Path]:
    """Hold the build lock, and give an empty folder that is deleted afterwards."""
    lock = store.build_lock()
    while True:
        try:
            lock.acquire(timeout=0)
            break
        except Timeout:
            _pause(site, "waiting for another install")
    try:
        store.sweep()
        draft = store.draft_folder()
        draft.mkdir()
        yield draft
    finally:
        store.sweep()
        lock.release()


def _install(recipe: Recipe, python: Path, draft: Path, site: Site) -> None:
    started = finished = 0

    def follow(line: str) -> None:
        nonlocal started, finished
        started += line.startswith("Downloading")
        finished += line.startswith("Downloaded")
        if line.startswith("Download"):
            count = f", {finished} of {started} large wheels done" if finished else ""
            site.status(f"downloading{count}")

    folder = draft / "env"
    site.status("installing")
    try:
        uv.call(["venv", "--no-project", "--relocatable", "--python", python, folder])
        command: list[str | Path] = ["pip", "install", "--python", store.interpreter(folder)]
        command += [*recipe.arguments(draft), *recipe.release.requirements]
        uv.call(command, recipe.index, follow)
    except uv.UvError as error:
        raise UnavailableError(
            f"the install failed ({error}). Run again to retry: finished downloads are kept."
        ) from error
    store.folder_of(recipe.name).parent.mkdir(exist_ok=True)
    folder.rename(store.folder_of(recipe.name))


def acquire(recipe: Recipe, site: Site, resolved: Resolution | None = None) -> store.Lease:
    """Lease the recipe's environment, building it first if need be."""
    folder = store.folder_of(recipe.name)
    while not (lease := store.lease(recipe.name)):
        resolved = resolved or resolve.resolve(recipe)
        store.require_room(resolved.disk, site.budget, store.used())
        python = resolved.python or interpreters.obtain(recipe.release.pythons)
        with building(site) as draft:
            if store.has(recipe.name):
                continue
            # A folder that is there by now has lost its Python.
            is_free = not folder.exists() or store.evict(folder)
            if is_free and store.make_room(resolved.disk, site.budget):
                _install(recipe, python, draft, site)
                # Leased before the lock goes, or another run could evict it unused.
                if lease := store.lease(recipe.name):
                    break
        _pause(site, "waiting for disk space that environments in use hold")
    # Here and not in the install, so that an environment built before a system upgrade works too.
    stack.withdraw_request(folder)
    return lease
