"""A layer: the packages that a script or a case needs, in a folder beside the environment."""

from __future__ import annotations

import hashlib
import shutil
from collections.abc import Collection, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement

from gradmatrix.errors import UnavailableError
from gradmatrix.releases import choosing, resolve, store, uv
from gradmatrix.releases.build import Site, building
from gradmatrix.releases.choosing import Choice
from gradmatrix.releases.extras import OF_THE_RELEASE, TIED_TO_TORCH, Wanted
from gradmatrix.releases.installed import Base

NOT_INSTALLED = "could not install"
"""How the reason of a cell begins if its packages could not be had."""


def folder_of(
    owner: str, packages: Sequence[str], index: uv.Index, others: Sequence[str] = ()
) -> Path:
    facts = (sorted(packages), sorted(others), index.variables())
    return store.layers_of(owner) / hashlib.sha256(repr(facts).encode()).hexdigest()[:10]


def torch_needed_by(package: metadata.Distribution, torch: str) -> str | None:
    """The package's requirement on torch, if this release does not meet it."""
    for each in map(Requirement, package.requires or ()):
        applies = each.name == "torch" and (not each.marker or each.marker.evaluate({"extra": ""}))
        if applies and not each.specifier.contains(torch, prereleases=True):
            return f"torch{each.specifier}"
    return None


def _install(
    choice: Choice, names: Collection[str], index: uv.Index, draft: Path, into: Path
) -> None:
    """The user's files are read again, for their index, their hashes and their build options."""
    layer = draft / "layer"
    layer.mkdir()
    left_out = sorted({*choice.locked, *choice.dropped} - {*names})
    decided = [
        line for line in choice.lines if line.split("==")[0] in TIED_TO_TORCH or " @ git+" in line
    ]
    sources = [*choice.sources, resolve.listing(draft / "chosen.txt", choice.lines)]
    command: list[str | Path] = ["pip", "install", "--no-deps", "--python", choice.base.python]
    command += ["--target", layer, *(word for each in sources for word in ("-r", each))]
    command += ["--excludes", resolve.listing(draft / "left-out.txt", left_out)]
    command += ["--overrides", resolve.listing(draft / "decided.txt", decided)]
    # uv would otherwise take its last build of a folder, whatever was edited since.
    command += [f"--refresh-package={name}" for name in names if name in choice.local]
    if names:
        uv.call([*command, *choice.options], index)
    torch = choice.base.present.get("torch", "0")
    for package in metadata.distributions(path=[str(layer)]):
        # The user's own package may pin torch, as their file does.
        needed = not package.read_text("direct_url.json") and torch_needed_by(package, torch)
        if needed and package.name not in OF_THE_RELEASE:
            raise uv.UvError(f"{package.name} {package.version} needs {needed}, and not {torch}")
    into.parent.mkdir(parents=True, exist_ok=True)
    shutil.move(layer, into)


def _lacking(choice: Choice) -> list[str]:
    """What the environment does not have. A package from a URL is never the one that it has."""
    pins = {f"{name}=={version}" for name, version in choice.base.present.items()} & {*choice.lines}
    had = {pin.partition("==")[0] for pin in pins}
    return [name for name in choice.locked if name not in had and name not in choice.local]


def together(
    bases: Sequence[Base], wanted: Wanted, index: uv.Index, site: Site, scratch: Path | None = None
) -> list[list[Path]]:
    """The folders that give each environment what is wanted, and whatever it lacks for that.

    They are resolved with its torch, so that a library's bounds hold. The user's own packages are
    built anew, into `scratch`. Raises `uv.UvError`.
    """
    names = [base.name for base in bases]
    folders = [folder_of(n, wanted.packages, index, [o for o in names if o != n]) for n in names]
    if wanted.by_name and all(folder.is_dir() for folder in folders):
        return [[folder] for folder in folders]
    found = []
    with building(site) as draft:
        site.status(f"installing {wanted}")
        choices = choosing.agreed(bases, wanted, index, draft)
        for choice, folder in zip(choices, folders, strict=True):
            lacking = _lacking(choice)
            if not wanted.by_name:
                # The lock has each package's address, so that the index is part of the key.
                folder = folder_of(
                    choice.base.name, [repr(choice.locked[n]) for n in lacking], index
                )
            if not folder.is_dir():
                _install(choice, lacking, index, draft, folder)
            found.append([folder])
            if choice.local and scratch:
                found[-1].insert(0, scratch / str(len(found)))
                _install(choice, choice.local, index, draft, found[-1][0])
    return found


def of_case(owner: str, python: Path, packages: Sequence[str], index: uv.Index, site: Site) -> Path:
    try:
        return together([Base(owner, python)], Wanted(tuple(packages)), index, site)[0][0]
    except uv.UvError as error:
        raise UnavailableError(
            f"{NOT_INSTALLED} {', '.join(packages)} ({error}). "
            'Check CASE["packages"], or limit the releases with CASE["needs"].'
        ) from error
