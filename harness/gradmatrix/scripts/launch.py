"""Starting a script in a torch environment, watched by a tool, and ending all that it started.

    outcome = launch(guard, interpreter, script, "gradmatrix.inside.tool", {}, steps=5, timeout=60)

The tool's side is described in `gradmatrix.inside.script`. The script runs in the guard's view of
the current folder, with no standard input, and its output goes to standard error.
"""

from __future__ import annotations

import json
import os
import signal
import tempfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum
from pathlib import Path
from typing import Any

import msgspec

from gradmatrix.errors import GradmatrixError
from gradmatrix.files import shortened
from gradmatrix.inside.job import LACKING, RESULT, STARTED, Job
from gradmatrix.isolation.guard import Guard
from gradmatrix.locations import PACKAGE, bytecode
from gradmatrix.runner import targets
from gradmatrix.runner.targets import Target

_GRACE = 60
"""Seconds past the time limit, for importing torch and for the tool's report."""


@dataclass(frozen=True)
class Script:
    name: str
    """As the user typed it."""
    args: tuple[str, ...] = ()

    @property
    def path(self) -> Path:
        return Path(self.name).absolute()


def script_at(name: str, args: tuple[str, ...] = ()) -> Script:
    path = Path(name)
    if path.is_dir():
        raise GradmatrixError(f"{name} is a folder. Give the Python file that trains the model.")
    if not path.is_file():
        raise GradmatrixError(
            f"{name}: there is no such file. Give the training script's path, "
            "and put its own arguments after `--`."
        )
    if path.suffix == ".ipynb":
        raise GradmatrixError(
            f"{name} is a notebook. Make a script of it: jupyter nbconvert --to script {name}"
        )
    path.open("rb").close()
    return Script(name, args)


@dataclass(frozen=True)
class Interpreter:
    """A Python that has torch, ready to run."""

    target: Target
    python: Path
    layer: Path | None = None


class Ending(Enum):
    STOPPED = "stopped"
    """It took the steps asked for."""
    FINISHED = "finished"
    RAISED = "raised"
    """An exception, or an exit with a status other than 0."""
    TIMEOUT = "timeout"
    DIED = "died"


def encodable(value: Any) -> Any:
    """A path that is not UTF-8 has lone surrogates, which JSON cannot hold."""
    if isinstance(value, dict):
        return {key: encodable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [encodable(item) for item in value]
    return value.encode("utf-8", "backslashreplace").decode() if isinstance(value, str) else value


@dataclass(frozen=True)
class Line:
    file: str
    line: int
    source: str

    def __str__(self) -> str:
        return f"{shortened(self.file)}:{self.line}"


@dataclass(frozen=True)
class Failure:
    type: str
    message: str
    place: Line | None = None

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(frozen=True)
class Outcome:
    ending: Ending
    steps: int = 0
    backwards: int = 0
    torch: str = ""
    """The full build string. Empty if the process left no result."""
    python: str = ""
    error: Failure | None = None
    """Set if it raised or died."""
    report: dict[str, Any] | None = None
    """The tool's. None if the process died, or hung so that it had to be killed."""


def _variables(interpreter: Interpreter) -> dict[str, str]:
    found = interpreter.target.variables()
    # Nothing is forked from a preloaded torch here, so the script keeps its threads.
    for name in ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS"):
        del found[name]
        found |= {name: os.environ[name]} if name in os.environ else {}
    # `PYTHONPATH=. python tools/train.py` is how many projects find their own modules.
    path = [str(interpreter.layer or ""), targets.variables(False).get("PYTHONPATH", "")]
    if any(path):
        found["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    if interpreter.layer:
        found["GRADMATRIX_LAYER"] = str(interpreter.layer)
    return found | {"PYTHONUNBUFFERED": "1", "PYTHONPYCACHEPREFIX": str(bytecode())}


def _death(status: int) -> Failure:
    if status >= 0:
        return Failure("Exit", f"the process left with status {status} and no result")
    name = f"signal {-status}"
    with suppress(ValueError):
        name = signal.Signals(-status).name
    return Failure("Crash", f"the process was killed by {name}")


def launch(
    guard: Guard,
    interpreter: Interpreter,
    script: Script,
    tool: str,
    settings: Mapping[str, Any],
    steps: int,
    timeout: float,
    hash_seed: int = 0,
) -> Outcome:
    with tempfile.TemporaryDirectory(dir=guard.shared) as name, guard.view() as view:
        folder, path = Path(name), view.inward(str(script.path))
        argv = list(map(view.inward, (script.name, *script.args)))
        Job(tool, path, argv, steps, timeout, dict(settings), name, view.copy).save()
        command = [str(interpreter.python), str(PACKAGE / "inside" / "boot.py"), name]
        variables = _variables(interpreter) | {"PYTHONHASHSEED": str(hash_seed)}
        status = view.run(command, variables, timeout + _GRACE)
        with suppress(FileNotFoundError, json.JSONDecodeError):
            # Not msgspec's own parser, which refuses the lone surrogates of undecodable paths.
            result = json.loads(view.outward((folder / RESULT).read_text("utf-8")))
            return msgspec.convert(result, Outcome)
        if (folder / LACKING).exists():
            raise GradmatrixError(
                f"{script.name} was not run, and nothing was checked: torch {interpreter.target} "
                f"lacks a name that gradmatrix needs ({(folder / LACKING).read_text('utf-8')}). "
                "Upgrade gradmatrix, or use --torch latest."
            )
        if status is not None and not (folder / STARTED).exists():
            raise GradmatrixError(
                f"{script.name} was not run: {_death(status).message}, while gradmatrix was "
                f"setting up in {interpreter.python}. If that environment can import torch and "
                "numpy, report this with the output above."
            )
    if status is None:
        return Outcome(Ending.TIMEOUT)
    return Outcome(Ending.DIED, error=_death(status))
