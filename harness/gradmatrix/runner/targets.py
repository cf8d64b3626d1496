"""What a run runs on: releases that gradmatrix installs, and interpreters that the user brings."""

from __future__ import annotations

import importlib.util
import json
import os
import shutil
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from gradmatrix.errors import GradmatrixError, UnavailableError
from gradmatrix.locations import PACKAGE, bytecode
from gradmatrix.releases import resolve, selection, stack, store
from gradmatrix.releases.resolve import Recipe
from gradmatrix.releases.selection import Choice
from gradmatrix.releases.uv import Index
from gradmatrix.runner import gpu, process
from gradmatrix.runner.request import Request
from gradmatrix.worker import BOOT
from gradmatrix.worker.processes import STARTUP_LIMIT

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


@dataclass(frozen=True)
class Target:
    """A torch to run on: a release that gradmatrix installs, or the user's own interpreter."""

    version: Version
    name: str
    """Changes whenever what is installed does."""
    named: bool
    source: Recipe | Path

    def __str__(self) -> str:
        return str(self.version)

    def variables(self) -> dict[str, str]:
        found = variables(managed=not isinstance(self.source, Path))
        return stack.permitting(found) if self.version.major < 2 else found


def of_release(choice: Choice, index: Index) -> Target:
    recipe = Recipe(choice.release, index, triton=gpu.installed() is not None)
    return Target(choice.release.version, recipe.name, choice.named, recipe)


def _is_only_ours(folder: Path) -> bool:
    """`pip install --target` put gradmatrix there, and its numpy must not shadow the user's."""
    has_numpy, has_torch = ((folder / name).is_dir() for name in ("numpy", "torch"))
    return folder.resolve() == PACKAGE.parent and has_numpy and not has_torch


def variables(managed: bool) -> dict[str, str]:
    """The environment variables that an interpreter runs under."""
    found = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    if managed:
        found["PYTHONNOUSERSITE"] = "1"
    else:
        # The user's torch may be found through these.
        kept = ("PYTHONNOUSERSITE", "PYTHONUSERBASE")
        found |= {name: os.environ[name] for name in kept if name in os.environ}
        entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        folders = (Path(entry).absolute() for entry in entries)
        if path := os.pathsep.join(str(each) for each in folders if not _is_only_ours(each)):
            found["PYTHONPATH"] = path
        # Bytecode makes the import twice as fast, and must not be written into their environment.
        found["PYTHONPYCACHEPREFIX"] = str(bytecode())
    # A parent with a thread pool cannot be forked.
    threads = dict.fromkeys(THREAD_VARIABLES, "1")
    return {**found, **threads, "PYTHONHASHSEED": "0", "PYTHONUTF8": "1"}


def _locate(word: str) -> Path:
    path = Path(word).expanduser()
    found = shutil.which(store.interpreter(path) if path.is_dir() else path)
    if found is None:
        raise UnavailableError(
            f"--python {word}: there is no such interpreter. "
            "Give the path of a Python that has torch."
        )
    # Not resolved: a virtual environment's interpreter is a link out of it.
    return Path(found).absolute()


def of_interpreter(word: str) -> Target:
    python = _locate(word)
    command = [python, BOOT.with_name("interpreter.py")]
    try:
        succeeded, said = process.run(command, variables(managed=False), None, STARTUP_LIMIT)
    except OSError as error:
        raise UnavailableError(f"--python {word} does not run ({error}).") from error
    try:
        facts = json.loads(said)
        too_old = facts["python"] < [3, 8]
    except (KeyError, TypeError, ValueError) as error:
        why = "it gave no answer" if succeeded else said
        raise UnavailableError(
            f"--python {word} is not a working Python 3.8 or later with torch ({why})."
        ) from error
    if too_old:
        raise UnavailableError(f"--python {word} is older than Python 3.8. Use --torch instead.")
    for package in ("torch", "numpy"):
        if not facts[package]:
            raise UnavailableError(
                f"--python {word} has no {package}. Install {package} there, "
                "or let gradmatrix build an environment with --torch."
            )
    try:
        version = Version(Version(facts["torch"]).public)
    except InvalidVersion as error:
        raise UnavailableError(
            f"--python {word}: torch's version is not readable ({error})."
        ) from error
    return Target(version, f"python-{facts['fingerprint']}", True, python)


def choices(text: str | None, index: Index) -> list[Choice]:
    return selection.select(text, newest=lambda: resolve.newest(index))


def of_matrix(request: Request, default: str | None = None) -> tuple[list[Target], list[str]]:
    """Oldest first, and what is wrong with each interpreter that cannot be used."""
    wanted = request.torch is not None or not request.python
    text = default if request.torch is None else request.torch
    chosen = choices(text, request.index) if wanted else []
    found = {choice.release.version: of_release(choice, request.index) for choice in chosen}
    problems = []
    for word in request.python:
        try:
            target = of_interpreter(word)
        except UnavailableError as error:
            problems.append(str(error))
            continue
        if found.setdefault(target.version, target).name != target.name:
            raise GradmatrixError(
                f"--python {word} has torch {target}, which this run has already. "
                "Run the two separately, each with its own --out."
            )
    return [found[version] for version in sorted(found)], problems


def current() -> Target | None:
    """gradmatrix may be installed as a tool, apart from the environment that is active."""
    active = [os.environ.get(name) for name in ("VIRTUAL_ENV", "CONDA_PREFIX")]
    own = sys.executable if importlib.util.find_spec("torch") else None
    for word in filter(None, (active[0], own, active[1], "python")):
        with suppress(UnavailableError):
            return of_interpreter(word)
    return None


def of_script(request: Request) -> list[Target]:
    """Releases, then interpreters, each in the order typed. By default, the one in use."""
    if request.torch is None and not request.python:
        if found := current():
            return [found]
        raise GradmatrixError(
            "the current environment has no torch. Name one that has with --python PATH, "
            "or a release with --torch, such as --torch latest."
        )
    words = [] if request.torch is None else request.torch.split(",")
    chosen = [choice for word in words for choice in choices(word, request.index)]
    releases = [of_release(choice, request.index) for choice in chosen]
    return releases + [of_interpreter(word) for word in request.python]
