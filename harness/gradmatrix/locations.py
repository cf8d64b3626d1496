"""Where the corpus, the published results and the user's store are."""

from __future__ import annotations

import os
from pathlib import Path

import platformdirs

PACKAGE = Path(__file__).resolve().parent

IN_CHECKOUT = not (PACKAGE / "data").is_dir()
"""A wheel carries these folders inside the package; a checkout has them at its root."""

_DATA = PACKAGE.parents[1] if IN_CHECKOUT else PACKAGE / "data"
CASES = _DATA / "cases"
OPERATORS = _DATA / "operators"
CENSUS = _DATA / "census"
REPORTS = _DATA / "reports"
CANDIDATES = _DATA / "candidates"
DEVICE_SCRIPTS = _DATA / "tests" / "scripts" / "devices"


def home() -> Path:
    chosen = os.environ.get("GRADMATRIX_HOME")
    if chosen:
        return Path(chosen).expanduser().resolve()
    return platformdirs.user_cache_path("gradmatrix", appauthor=False)


def bytecode() -> Path:
    """Where Python's compiled files go, so that none is written beside the user's code."""
    return home() / "bytecode"


def bytecode_of(folder: Path) -> Path:
    """Where Python keeps the compiled files of the modules in this folder."""
    return bytecode().joinpath(*folder.parts[1:])


LONGEST_TMPDIR = 103 - len("/torch-shm-dir-XXXXXX/manager.sock")
"""A socket's path has at most 103 bytes on macOS, and a DataLoader's workers make such a socket."""
