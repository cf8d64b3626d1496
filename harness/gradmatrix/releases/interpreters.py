"""Finding a Python of a given minor. uv and nox do not see an inactive pyenv version."""

from __future__ import annotations

import os
import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from subprocess import DEVNULL, SubprocessError, check_output

from gradmatrix.errors import UnavailableError
from gradmatrix.releases import uv

OVERRIDE = "GRADMATRIX_PYTHON"

_ASK = (
    "import sys, sysconfig\n"
    "if sys.implementation.name == 'cpython' and not sysconfig.get_config_var('Py_GIL_DISABLED'):\n"
    "    print(sys.version_info[1], getattr(sys, '_base_executable', sys.executable))"
)


@cache
def _identify(candidate: str) -> tuple[int, Path] | None:
    """The minor and real path of a CPython 3. A shim for an inactive version gives None."""
    command = [candidate, "-I", "-c", _ASK]
    try:
        answer = check_output(command, stdin=DEVNULL, stderr=DEVNULL, text=True, timeout=30)
        minor, path = answer.strip().split(" ", 1)
        return int(minor), Path(path)
    except (OSError, ValueError, SubprocessError):
        return None


def _manager_folders() -> Iterator[Path]:
    """Folders that hold one Python installation per entry."""
    user = Path.home()
    pyenv = Path(os.environ.get("PYENV_ROOT") or user / ".pyenv")
    yield pyenv / "versions"
    yield pyenv / "pyenv-win" / "versions"
    yield Path(os.environ.get("ASDF_DATA_DIR") or user / ".asdf") / "installs" / "python"
    yield user / ".local" / "share" / "mise" / "installs" / "python"
    for name in (".conda", "miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba"):
        yield user / name / "envs"
    if conda := os.environ.get("CONDA_EXE"):
        yield Path(conda).parent.parent / "envs"
    if mamba := os.environ.get("MAMBA_ROOT_PREFIX"):
        yield Path(mamba) / "envs"


def _found_by_uv(version: str) -> str:
    return uv.call(["python", "find", "--no-project", "--system", version]).strip()


def _candidates(minor: int) -> Iterator[str]:
    if sys.version_info.minor == minor:
        yield sys.executable
    if on_path := shutil.which(f"python3.{minor}"):
        yield on_path
    pattern = "*/python.exe" if os.name == "nt" else f"*/bin/python3.{minor}"
    for folder in _manager_folders():
        yield from map(str, sorted(folder.glob(pattern), reverse=True))
    with suppress(uv.UvError):
        yield _found_by_uv(f"cpython@3.{minor}")


def _overrides() -> dict[int, Path]:
    found = {}
    for entry in filter(None, os.environ.get(OVERRIDE, "").split(os.pathsep)):
        identity = _identify(os.path.expanduser(entry))  # noqa: PTH111
        if identity is None:
            raise UnavailableError(f"{OVERRIDE} names {entry}, which is not a CPython 3 that runs.")
        found[identity[0]] = identity[1]
    return found


def installed(minors: Sequence[int]) -> Iterator[Path]:
    """One interpreter for each of `minors` that this machine has, best first."""
    overrides = _overrides()
    yield from (overrides[minor] for minor in minors if minor in overrides)
    for minor in minors:
        if minor in overrides:
            continue
        for candidate in _candidates(minor):
            identity = _identify(candidate)
            if identity and identity[0] == minor:
                yield identity[1]
                break


def obtain(minors: Sequence[int]) -> Path:
    """The best installed interpreter, or else one that uv downloads."""
    if found := next(installed(minors), None):
        return found
    best = f"3.{minors[0]}"
    try:
        if os.environ.get("UV_PYTHON_DOWNLOADS") in ("never", "manual"):
            raise uv.UvError("UV_PYTHON_DOWNLOADS forbids it")
        uv.call(["python", "install", "--no-bin", best])
        return Path(_found_by_uv(best))
    except uv.UvError as error:
        wanted = " or ".join(f"3.{minor}" for minor in sorted(minors))
        raise UnavailableError(
            f"it needs Python {wanted}. None was found, and uv could not download one ({error}). "
            f"Install one (`pyenv install {best}`, or `conda create -n py python={best}`), "
            f"or set {OVERRIDE} to its path."
        ) from error
