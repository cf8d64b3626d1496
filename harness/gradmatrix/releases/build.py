"""Building an environment, or a layer of extra packages beside one."""

from __future__ import annotations

import hashlib
import shutil
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from filelock import Timeout
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from gradmatrix.errors import UnavailableError
from gradmatrix.releases import interpreters, resolve, stack, store, uv
from gradmatrix.releases.resolve import Recipe, Resolution, listing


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
def _building(site: Site) -> Iterator[Path]:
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
            site.status(
                f"downloading, {finished} of {started} large wheels done"
                if finished
                else "downloading"
            )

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
    while not (lease := store.lease(recipe.name)):
        resolved = resolved or resolve.resolve(recipe)
        store.require_room(resolved.disk, site.budget, store.used())
        python = resolved.python or interpreters.obtain(recipe.release.pythons)
        with _building(site) as draft:
            if store.has(recipe.name):
                continue
            stale = store.folder_of(recipe.name)
            if (not stale.exists() or store.evict(stale)) and store.make_room(
                resolved.disk, site.budget
            ):
                _install(recipe, python, draft, site)
                # Leased before the lock goes, or another run could evict it unused.
                if lease := store.lease(recipe.name):
                    break
        _pause(site, "waiting for disk space that environments in use hold")
    # Here and not in the install, so that an environment built before a system upgrade works too.
    stack.withdraw_request(lease.folder)
    return lease


def layer_folder(owner: str, packages: Sequence[str]) -> Path:
    return store.layers_of(owner) / hashlib.sha256(repr(sorted(packages)).encode()).hexdigest()[:10]


def layer(owner: str, python: Path, packages: Sequence[str], index: uv.Index, site: Site) -> Path:
    """A folder with `packages`, and whatever they need that the environment lacks.

    What the environment holds keeps its version, unless `packages` names it.
    """
    folder = layer_folder(owner, packages)
    if folder.is_dir():
        return folder
    with _building(site) as draft:
        if folder.is_dir():
            return folder
        site.status(f"installing {', '.join(packages)}")
        named = {canonicalize_name(Requirement(package).name) for package in packages}
        try:
            frozen = uv.call(["pip", "list", "--python", python, "--format", "freeze"]).split()
            present = dict(line.split("==") for line in frozen)
            kept = {n: v for n, v in present.items() if canonicalize_name(n) not in named}
            # The index may not have a nightly or a local build, so torch is not resolved again.
            excluded = [name for name in kept if name in ("torch", "torchvision")]
            pins = [f"{name}=={version}" for name, version in kept.items() if "+" not in version]
            options: list[str | Path] = ["--python", python]
            options += ["--constraints", listing(draft / "pins.txt", pins)]
            options += ["--excludes", listing(draft / "excludes.txt", excluded)]
            have = {(canonicalize_name(name), version) for name, version in present.items()}
            missing = [
                f"{package['name']}=={package['version']}"
                for package in resolve.lock(draft, packages, options, index)
                if (package["name"], package["version"]) not in have
            ]
            (draft / "layer").mkdir()
            if missing:
                target: list[str | Path] = ["--python", python, "--target", draft / "layer"]
                uv.call(["pip", "install", "--no-deps", *target, *missing], index)
        except uv.UvError as error:
            raise UnavailableError(
                f"could not install {', '.join(packages)} ({error}). "
                'Check CASE["packages"], or limit the releases with CASE["needs"].'
            ) from error
        folder.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft / "layer", folder)
    return folder
