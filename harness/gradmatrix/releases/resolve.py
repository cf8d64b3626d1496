"""Asking the index what an environment would hold, without downloading it."""

from __future__ import annotations

import hashlib
import platform
import re
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
from packaging.version import Version

from gradmatrix.errors import NoWheelError, UnavailableError
from gradmatrix.files import write_atomically
from gradmatrix.releases import interpreters, table, uv
from gradmatrix.releases.table import Release
from gradmatrix.sizes import GB, MB

GPU_PACKAGE = re.compile(r"nvidia-|cuda-|triton")


@dataclass(frozen=True)
class Recipe:
    """All that decides what an environment holds. Known without the network or the disk."""

    release: Release
    index: uv.Index
    triton: bool
    """It takes up to 1 GB and serves only `torch.compile` on a GPU."""

    @property
    def name(self) -> str:
        release = self.release
        facts = (release.requirements, release.pins, self.index.variables(), self.triton)
        digest = hashlib.sha256(repr((facts, sys.platform, platform.machine())).encode())
        return f"torch-{release}-{digest.hexdigest()[:10]}"

    def arguments(self, folder: Path) -> list[str | Path]:
        """What `uv pip compile` and `uv pip install` share. Writes its files to `folder`."""
        pins = self.release.pins.splitlines()
        if self.index.variables():
            # Another build of the same release brings other CUDA libraries.
            pins = [pin for pin in pins if not GPU_PACKAGE.match(pin)]
        arguments: list[str | Path] = ["--only-binary", ":all:"]
        arguments += ["--constraints", listing(folder / "pins.txt", pins)]
        if not self.triton:
            arguments += ["--excludes", listing(folder / "excludes.txt", ["triton"])]
        return arguments


@dataclass(frozen=True)
class Resolution:
    """What building one environment would download, and how much disk it would take."""

    python: Path | None
    """None where a Python has to be downloaded as well."""
    wheels: dict[str, int | None]
    """Size by `name==version`; None where the index does not say."""
    disk: int
    """An upper estimate of the installed size."""


def listing(path: Path, lines: Sequence[str]) -> str:
    """Write a requirements file. uv splits some path options at spaces, so give it a URI."""
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
    return path.as_uri()


def pinned(requirements: Sequence[str], options: Sequence[str | Path], index: uv.Index) -> str:
    with tempfile.TemporaryDirectory() as folder:
        source = listing(Path(folder, "requirements.txt"), requirements)
        return uv.call(["pip", "compile", source, "--no-header", "--no-annotate", *options], index)


def lock(
    requirements: Sequence[str], options: Sequence[str | Path], index: uv.Index
) -> list[dict[str, Any]]:
    text = pinned(requirements, ["--format", "pylock.toml", *options], index)
    return msgspec.toml.decode(text).get("packages", [])


def _wheel_size(package: dict[str, Any]) -> int | None:
    wheel = package["wheels"][0]
    if "size" in wheel:
        return wheel["size"]
    if "path" in wheel and Path(wheel["path"]).is_file():
        return Path(wheel["path"]).stat().st_size
    return None


def _disk(packages: list[dict[str, Any]], sizes: list[int | None]) -> int:
    if None not in sizes:
        # Listed releases unpack to 1.6-2.3 times their download; CPU builds to 4 times.
        total = sum(size or 0 for size in sizes)
        return int(min(5 * total, 2.2 * total + 600 * MB)) + 20 * MB
    on_gpu = any(GPU_PACKAGE.match(p["name"]) or "+cu" in p["version"] for p in packages)
    return 8 * GB if on_gpu else 2 * GB


def _explain(release: Release, error: uv.UvError) -> UnavailableError:
    text = str(error)
    if "matching platform tag" in text or re.search(r"torch\S* has no usable wheels", text):
        ours = re.search(r"e\.g\., `macosx_(\d+)_\d+_(\w+)`", text)
        needed = ours and re.search(rf"platforms:.*`macosx_(\d+)_\d+_{ours[2]}`", text)
        if ours and needed:
            return NoWheelError(
                f"it needs macOS {needed[1]} or later, and this is macOS {ours[1]}. "
                "Update macOS, or choose an earlier release with --torch."
            )
        return NoWheelError(
            f"there is no wheel of it for {platform.system()} {platform.machine()}. "
            "If you have a build of it, pass its interpreter with --python."
        )
    if "Required uv version" in text:
        return UnavailableError(
            f"your uv settings demand another uv than gradmatrix's own ({text}). "
            "Set UV_NO_CONFIG=1 for this command."
        )
    if f"no version of torch=={release}" in text:
        return UnavailableError(
            f"the package index has no torch {release}. "
            "`gradmatrix releases list` shows the known releases."
        )
    return UnavailableError(
        f"it could not be resolved ({text}). Check the network and your index settings."
    )


def resolve(recipe: Recipe) -> Resolution:
    """The first installed Python that the release resolves on, and what it would download."""
    release = recipe.release
    errors = []
    for python in chain(interpreters.installed(release.pythons), [None]):
        target: list[str | Path] = ["--python", python or sys.executable]
        target += [] if python else ["--python-version", f"3.{release.pythons[0]}"]
        try:
            with tempfile.TemporaryDirectory() as name:
                options = [*target, *recipe.arguments(Path(name))]
                packages = lock(release.requirements, options, recipe.index)
        except uv.UvError as error:
            errors.append(error)
            if "No solution" not in str(error):
                raise _explain(release, error) from error
            continue
        sizes = [_wheel_size(package) for package in packages]
        names = [f"{package['name']}=={package['version']}" for package in packages]
        return Resolution(python, dict(zip(names, sizes, strict=True)), _disk(packages, sizes))
    raise _explain(release, errors[0])


def universal(oldest_python: int) -> list[str | Path]:
    return ["--python", sys.executable, "--universal", "--python-version", f"3.{oldest_python}"]


def newest(index: uv.Index) -> Version:
    """The newest release on the index, which the table may not list yet."""
    options = [*universal(max(table.listed()[-1].pythons)), "--no-deps"]
    packages = lock(["torch"], options, index)
    return max(Version(Version(package["version"]).public) for package in packages)


def _pythons(packages: list[dict[str, Any]], name: str) -> set[int]:
    """The Pythons that a package has x86-64 wheels for."""
    wheels = repr([package["wheels"] for package in packages if package["name"] == name])
    found: set[int] = set()
    for minor, abi in re.findall(r"-(?:cp|py)3(\d*)-(\w+)-[\w.]*(?:x86_64|amd64)\.whl", wheels):
        found.update([int(minor)] if abi.startswith("cp") else range(int(minor or 0), 100))
    return {minor for minor in found if minor >= table.OLDEST_PYTHON}


def add(version: Version, index: uv.Index) -> Path:
    """Write a release's row of the table: its Pythons, and pins that hold on every platform."""
    release = table.unpinned(version)
    try:
        packages = lock(release.requirements[:2], universal(min(release.pythons)), index)
        pythons = sorted(_pythons(packages, "torch") & _pythons(packages, "torchvision"))
        if not pythons:
            raise UnavailableError(f"torch {version} has no wheel for Python 3.8 or later.")
        bound = f"python_version < '3.{pythons[-1] + 1}'"
        wanted = [f"{requirement} ; {bound}" for requirement in release.requirements]
        pins = pinned(wanted, universal(pythons[0]), index)
    except uv.UvError as error:
        raise UnavailableError(f"torch {version}: {_explain(release, error)}") from error
    path = table.PINS / f"{version}.txt"
    write_atomically(path, table.pins_header(pythons[0], pythons[-1]) + pins)
    return path
