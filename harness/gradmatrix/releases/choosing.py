"""Choosing the version of each package that a script or a case needs, beside a given torch."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.version import Version

from gradmatrix.releases import extras, resolve, uv
from gradmatrix.releases.extras import OF_THE_RELEASE, TIED_TO_TORCH, Wanted
from gradmatrix.releases.installed import Base

Locked = dict[str, dict[str, Any]]
"""uv's record of each package that it chose, by name."""

_PIN = re.compile(r"([\w.-]+)==(\S+)")
# torch names no numpy among its requirements, but an old one cannot talk to a later major version.
_NUMPY_2_FROM = Version("2.3")
# Many libraries import pkg_resources without asking for it, and later setuptools have none.
_PKG_RESOURCES_UNTIL = "80.9.0"


@dataclass(frozen=True)
class Choice:
    """The versions of the extra packages that were chosen for one environment."""

    base: Base
    locked: Locked
    lines: list[str]
    """The same as requirements: pins, paths and URLs."""
    sources: Sequence[str] = ()
    """The user's files."""
    dropped: Sequence[str] = ()
    """What those may list, and the release decides."""
    options: Sequence[str] = ()

    @property
    def local(self) -> list[str]:
        """The packages that come from the user's own folders and files."""
        pairs = self.locked.items()
        return [n for n, each in pairs if "directory" in each or "path" in each.get("archive", {})]


def _with_torch_bounds(package: str) -> str:
    """A library that works without torch, as transformers does, bounds it in an extra."""
    found = Requirement(package)
    if not any(each.operator in ("==", "===", "~=") for each in found.specifier):
        found.extras.add("torch")
    return str(found)


def _preferring(folder: Path, versions: Mapping[str, str]) -> list[str | Path]:
    """uv takes its preferences from the file that it is about to write."""
    resolve.listing(folder / "liked.txt", [f"{name}=={v}" for name, v in versions.items()])
    return ["--output-file", folder / "liked.txt"]


def _pins(lines: Sequence[str]) -> dict[str, str]:
    return {found[1]: found[2] for found in map(_PIN.match, lines) if found}


def _with_files(
    wanted: Wanted,
    requirements: Sequence[str],
    stand_ins: Mapping[str, str],
    liked: Mapping[str, str],
    common: Sequence[str | Path],
    index: uv.Index,
    folder: Path,
) -> tuple[list[str], Locked, list[str], list[str]]:
    """The lines and the lock that the files come to, the files, and what was dropped from them.

    A file's own pin of torch must give way, and uv can only override every bound on torch at once.
    So a second resolution, of bare names, finds how new each library may be beside this torch.
    """
    sources = [Path(file).as_uri() for file in wanted.files]
    named = set(map(extras.name_of, wanted.packages))
    dropped = sorted({*OF_THE_RELEASE, *extras.gpu_libraries()} - named)
    others = [each if "://" in each else str(Path(each).absolute()) for each in wanted.others]
    overrides = [*stand_ins.values(), *(name for name in TIED_TO_TORCH if name not in named)]
    excluded = [name for name in dropped if name not in stand_ins]
    options = [*sources, *common, "--overrides", resolve.listing(folder / "over.txt", overrides)]
    options += ["--excludes", resolve.listing(folder / "excluded.txt", excluded)]

    def resolved(versions: Mapping[str, str]) -> list[str]:
        how = [*options, *_preferring(folder, versions), "--emit-index-url", "--emit-find-links"]
        text = resolve.pinned([*requirements, *others], how, index)
        return [line for line in text.splitlines() if line and line.split()[0] not in stand_ins]

    lines = resolved(liked)
    first, places = _pins(lines), [line for line in lines if line.startswith("--")]
    bare = [_with_torch_bounds(f"{name}<={v.partition('+')[0]}") for name, v in first.items()]
    # If this fails, no version fits, and the install names the library that stands in the way.
    with suppress(uv.UvError):
        how = [*common, *_preferring(folder, first)]
        text = resolve.pinned([*places, *bare, *stand_ins.values()], how, index)
        lower = {n: v for n, v in _pins(text.splitlines()).items() if first.get(n, v) != v}
        lines = resolved({**liked, **lower}) if lower else lines
    lines = [line for line in lines if not line.startswith("--")]
    chosen = ["--constraints", resolve.listing(folder / "pins.txt", [*filter(_PIN.match, lines)])]
    locked = resolve.lock([*requirements, *others], [*options, *chosen], index)
    return lines, {p["name"]: p for p in locked if p["name"] not in stand_ins}, sources, dropped


def _choose(
    base: Base, wanted: Wanted, theirs: Locked, index: uv.Index, folder: Path, *sources: str
) -> Choice:
    """Versions that are installed, or else chosen for another environment, are kept if they fit."""
    present, named = base.present, set(map(extras.name_of, wanted.packages))
    fixed = [name for name in OF_THE_RELEASE if name in present and name not in named]
    stand_ins = {name: base.stand_in(name, folder) for name in fixed}
    requirements = [*map(_with_torch_bounds, wanted.packages), *stand_ins.values()]
    versions = {name: each["version"] for name, each in theirs.items() if "version" in each}
    taken = {name: version for name, version in versions.items() if name not in present}
    # A compiled package of an earlier day seldom says that it cannot take a later numpy.
    if taken and "numpy" in versions and versions["numpy"][0] != present.get("numpy", " ")[0]:
        taken["numpy"] = versions["numpy"]
    liked = {name: v for name, v in {**present, **taken}.items() if name not in fixed}
    if Version(present.get("setuptools", "999")) > Version(_PKG_RESOURCES_UNTIL):
        requirements.append("setuptools")
        liked["setuptools"] = _PKG_RESOURCES_UNTIL
    bounds = ["numpy<2"] if Version(present.get("torch", "9")) < _NUMPY_2_FROM else []
    where: list[str | Path] = [*sources, "--python", base.python]
    common = [*where, "--constraints", resolve.listing(folder / "bounds.txt", bounds)]
    common += [f"--only-binary={name}" for name in taken if "wheels" in theirs[name]]
    if wanted.only_wheels:
        common.append("--only-binary=:all:")
    if not wanted.by_name:
        # As pip does, take the best version that any of the indexes has.
        as_pip = ["--index-strategy", "unsafe-best-match"]
        lines, locked, files, dropped = _with_files(
            wanted, requirements, stand_ins, liked, [*common, *as_pip], index, folder
        )
        return Choice(base, locked, lines, files, dropped, as_pip)
    # uv reads its preferences only from a list of pins, and says what has wheels only in a lock.
    text = resolve.pinned(requirements, [*common, *_preferring(folder, liked)], index)
    lines = [f"{name}=={v}" for name, v in _pins(text.splitlines()).items() if name not in fixed]
    lock = resolve.lock(lines, [*where, "--no-deps"], index)
    return Choice(base, {each["name"]: each for each in lock}, lines)


def _choose_like_pip(
    base: Base, wanted: Wanted, theirs: Locked, index: uv.Index, folder: Path
) -> Choice:
    """The installed packages are offered only if need be, since a build would take them too."""
    try:
        return _choose(base, wanted, theirs, index, folder)
    except uv.UvError as error:
        if "No solution" not in str(error):
            raise
    return _choose(base, wanted, theirs, index, folder, base.offer(folder))


def agreed(bases: Sequence[Base], wanted: Wanted, index: uv.Index, folder: Path) -> list[Choice]:
    """The oldest torch has the fewest versions to choose from, so it chooses first."""
    present = [base.present for base in bases]
    order = sorted(range(len(bases)), key=lambda n: Version(present[n].get("torch", "0")))
    found: dict[int, Choice] = {}
    theirs: Locked = {}
    for n in order + order[:-1]:
        own = found[n].locked if n in found else {}
        shared = own.keys() & theirs.keys() - present[n].keys()
        if not own or any(
            own[name].get("version") != theirs[name].get("version") for name in shared
        ):
            try:
                found[n] = _choose_like_pip(bases[n], wanted, theirs, index, folder)
            except uv.UvError as error:
                beside = f"beside torch {present[n].get('torch')}, "
                raise uv.UvError(beside + str(error)) from error
            theirs = found[n].locked
    return [found[n] for n in range(len(bases))]
