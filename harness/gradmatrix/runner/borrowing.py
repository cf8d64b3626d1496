"""Giving another release the packages that a script had in the user's own environment.

Most are used where they are, so that private and editable ones work and nothing is downloaded. Only
those that cannot work on that Python, numpy or torch are resolved anew.
"""

from __future__ import annotations

import importlib
import shutil
import sys
import tempfile
from contextlib import suppress
from dataclasses import replace
from importlib import metadata
from pathlib import Path

from packaging.utils import canonicalize_name

from gradmatrix.errors import UnavailableError
from gradmatrix.releases import extras, layers, uv
from gradmatrix.releases.extras import Wanted
from gradmatrix.releases.installed import Base
from gradmatrix.runner import packages
from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.scripts import Outcome
from gradmatrix.runner.supply import Interpreter, Progress

_NEVER_LENT = (
    "torch",
    "torchvision",
    "torchgen",
    "functorch",
    "triton",
    "nvidia",
    "sitecustomize.py",
)
_COMPILED = (".so", ".pyd")


def _name(package: metadata.Distribution) -> str:
    return canonicalize_name(package.metadata["Name"] or "")


def _top_level(package: metadata.Distribution) -> set[str]:
    return {path.parts[0] for path in package.files or ()}


def _link(path: Path, target: Path) -> None:
    if sys.platform != "win32":
        path.symlink_to(target)
    elif target.is_dir():
        # A symbolic link needs Developer Mode there, and a junction does not.
        importlib.import_module("_winapi").CreateJunction(str(target), str(path))
    elif not path.exists():
        shutil.copy(target, path)


def _lend(sites: list[str], withheld: set[str], scratch: Path) -> Path:
    folder = Path(tempfile.mkdtemp(dir=scratch), "site-packages")
    folder.mkdir()
    for entry in (entry for site in map(Path, sites) if site.is_dir() for entry in site.iterdir()):
        if entry.name not in withheld and not entry.name.startswith(("_virtualenv", "__pycache__")):
            # The first of several folders wins, as it does on Python's path.
            with suppress(FileExistsError):
                _link(folder / entry.name, entry)
    return folder


def _python_of(interpreter: Interpreter) -> str:
    found = uv.call(["python", "find", "--no-project", "--show-version", interpreter.python])
    return found.strip().rpartition(".")[0]


def lent(guard: Guard, ran: Outcome, to: Interpreter, progress: Progress) -> Interpreter:
    """`ran` is the script's outcome in the user's environment. Raises UnavailableError."""
    ours = [*map(str, to.layers), str(guard.scratch)]
    sites = [site for site in ran.sites if not site.startswith(tuple(ours))]
    installed = {_name(each): each for each in reversed([*metadata.distributions(path=sites)])}
    present = Base(to.target.name, to.python).present
    present |= {_name(e): e.version for e in metadata.distributions(path=[*map(str, to.layers)])}
    of_torch = {*extras.OF_THE_RELEASE, *extras.gpu_libraries()}
    withheld = {top for name in of_torch & installed.keys() for top in _top_level(installed[name])}
    to = replace(to, fallbacks=(_lend(sites, {*_NEVER_LENT, *withheld}, guard.shared),))

    # A package that came from a folder or a URL is not the one of that name on the index.
    used = {
        name: each
        for name, each in installed.items()
        if name not in of_torch and name not in present and not each.read_text("direct_url.json")
        if {top.partition(".")[0] for top in _top_level(each)} & {*ran.imported}
    }
    for_other_torch = {n for n, e in used.items() if layers.torch_needed_by(e, str(to.target))}
    for_other_torch |= used.keys() & extras.TIED_TO_TORCH
    compiled = {n for n, e in used.items() if any(f.suffix in _COMPILED for f in e.files or ())}
    same = compiled - for_other_torch if _python_of(to) != ran.python.rpartition(".")[0] else set()
    pins = [f"{name}=={used[name].version}" for name in same]
    numpy = installed["numpy"].version if "numpy" in installed else ""
    if numpy and numpy[0] != present.get("numpy", numpy)[0]:
        pins.append(f"numpy=={numpy}")
    # The user's own versions first. They may have no build for this Python, or not suit this torch.
    with suppress(UnavailableError):
        wanted = Wanted((*for_other_torch, *pins), only_wheels=True)
        return packages.added(guard, [to], wanted, progress)[0]
    wanted = Wanted(tuple(for_other_torch | compiled), only_wheels=True)
    return packages.added(guard, [to], wanted, progress)[0]
