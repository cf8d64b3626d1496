"""What a run runs on: releases that gradmatrix installs, and interpreters that the user brings."""

from __future__ import annotations

import json
import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from packaging.version import InvalidVersion, Version

from gradmatrix.errors import UnavailableError
from gradmatrix.locations import PACKAGE, bytecode
from gradmatrix.releases import stack, store
from gradmatrix.releases.resolve import Recipe
from gradmatrix.releases.selection import Choice
from gradmatrix.releases.uv import Index
from gradmatrix.runner import gpu


@dataclass(frozen=True)
class Target:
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


def recipe_for(choice: Choice, index: Index) -> Recipe:
    return Recipe(choice.release, index, triton=gpu.installed() is not None)


def of_release(choice: Choice, index: Index) -> Target:
    recipe = recipe_for(choice, index)
    return Target(choice.release.version, recipe.name, choice.named, recipe)


def variables(managed: bool) -> dict[str, str]:
    """The environment variables that an interpreter runs under."""
    found = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    if managed:
        found["PYTHONNOUSERSITE"] = "1"
    else:
        # The user's torch may be found through these.
        for name in ("PYTHONNOUSERSITE", "PYTHONUSERBASE"):
            found |= {name: os.environ[name]} if name in os.environ else {}
        entries = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        if path := os.pathsep.join(str(Path(entry).absolute()) for entry in entries):
            found["PYTHONPATH"] = path
        # Bytecode makes the import twice as fast, and must not be written into their environment.
        found["PYTHONPYCACHEPREFIX"] = str(bytecode())
    # A parent with a thread pool cannot be forked.
    threads = dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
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
    try:
        answer = subprocess.run(
            [python, PACKAGE / "worker" / "probe.py"],
            env=variables(managed=False),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=300,
        )
    except (OSError, subprocess.SubprocessError) as error:
        raise UnavailableError(f"--python {word} does not run ({error}).") from error
    try:
        facts = json.loads(answer.stdout.splitlines()[-1])
        too_old = facts["python"] < [3, 8]
    except (IndexError, KeyError, TypeError, ValueError) as error:
        last = (answer.stderr.strip().splitlines() or ["it gave no answer"])[-1]
        raise UnavailableError(
            f"--python {word} is not a working Python 3.8 or later with torch ({last})."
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
