"""Starting a script in a torch environment, watched by a tool, and ending all that it started.

The tool's side is described in `gradmatrix.worker.script.execution`. The script runs in the guard's
view of the current folder, with no standard input, and its output goes to standard error.
"""

from __future__ import annotations

import json
import os
import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import Enum
from pathlib import Path
from typing import Any

import msgspec

from gradmatrix.credentials import hidden, hidden_in
from gradmatrix.errors import GradmatrixError
from gradmatrix.locations import bytecode
from gradmatrix.runner import targets, trainers
from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.supply import Interpreter
from gradmatrix.runner.targets import THREAD_VARIABLES
from gradmatrix.worker import BOOT
from gradmatrix.worker.observe import places
from gradmatrix.worker.observe.places import Line
from gradmatrix.worker.processes import death
from gradmatrix.worker.script.job import CHILDREN, LACKING, RESULT, SO_FAR, STARTED, STARTUP, Job
from gradmatrix.worker.script.unchecked import Part

NO_BACKWARD = (
    "No backward call was seen, so nothing was checked. If the script needs arguments to train, "
    "put them after `--`."
)
UNTOUCHED = "gradmatrix.worker.script.untouched"
_GRACE = 60
"""Seconds past the time limit, for importing torch and for the tool's report."""


@dataclass(frozen=True)
class Script:
    """The user's training program, as a file or a module, with its arguments."""

    name: str
    """The path or the module's name, as the user typed it."""
    args: tuple[str, ...] = ()
    module: bool = False
    """Whether it runs as with `python -m`."""

    @property
    def path(self) -> Path:
        """A module is looked for from the current folder. Only the run knows its real file."""
        return Path(f"{self.name}.py" if self.module else self.name).absolute()


def module_called(name: str, args: tuple[str, ...] = ()) -> Script:
    if name.endswith(".py") or not all(re.fullmatch(r"[\w-]+", part) for part in name.split(".")):
        raise GradmatrixError(
            f"-m {name} is not a module's name. Write it as for Python, such as -m package.train."
        )
    return Script(name, args, module=True)


def script_at(name: str, args: tuple[str, ...] = ()) -> Script:
    if name == "torchrun" and not Path(name).exists():
        return module_called("torch.distributed.run", args)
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


class Ending(Enum):
    """Why a run of the user's script came to an end."""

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


def line_at(file: str, line: int) -> Line:
    return Line(file, line, hidden(places.line_at(file, line).source))


@dataclass(frozen=True)
class Failure:
    """The exception, exit or crash that ended a run of the user's script."""

    type: str
    message: str
    place: Line | None = None
    missing: str | None = None
    """The package whose absence caused it, or a library's own words for that."""

    @property
    def advice(self) -> list[str]:
        if not self.missing:
            return []
        return [
            f"Something that the script imports is missing: {self.missing.rstrip('.')}. If it is a "
            "package, add it with --with or -r, or name an environment that has it with --python."
        ]

    def __str__(self) -> str:
        return f"{self.type}: {self.message}" if self.message else self.type


@dataclass(frozen=True)
class Outcome:
    """How one run of the user's script went, with the report of the tool that watched it."""

    ending: Ending
    steps: int = 0
    backwards: int = 0
    torch: str = ""
    """The full build string. Empty if the process left no result."""
    python: str = ""
    error: Failure | None = None
    """Set if it raised or died."""
    report: dict[str, Any] | None = None
    """The watching tool's report. None if the process died, or hung and had to be killed."""
    time: float = 0.0
    process: str = ""
    """Empty, unless this is the outcome of a child process that did the training."""
    rank: int | None = None
    ranks: int = 1
    peers: list[Outcome] = field(default_factory=list)
    """The outcomes of the other training processes, if they were asked for."""
    others: list[Part] = field(default_factory=list)
    """The training processes that this outcome says nothing of."""
    files: list[str] = field(default_factory=list)
    """The user's modules that it imported."""
    libraries: dict[str, str] = field(default_factory=dict)
    """The versions of the packages that it imported, and that use torch."""
    imported: list[str] = field(default_factory=list)
    sites: list[str] = field(default_factory=list)
    """The folders that its packages are installed in."""


def _of_the_trainer(first: Outcome, children: list[Outcome]) -> Outcome:
    """That of rank 0, or of the process whose error ended the run."""
    trained = [each for each in (first, *children) if each.backwards]
    chosen = min(trained, key=lambda each: (each.rank or 0, each.process), default=first)
    if first.error:
        earliest = min((each for each in (first, *children) if each.error), key=lambda e: e.time)
        if earliest is not first:
            return earliest
        return replace(chosen, ending=first.ending, error=first.error)
    if first.ending is Ending.TIMEOUT and chosen.ending is Ending.FINISHED:
        chosen = replace(chosen, ending=first.ending)
    return chosen if trained else next((each for each in children if each.error), first)


def _ignored_errors(outcomes: list[Outcome]) -> Iterator[Part]:
    """`Process.join` does not raise a child's error, so the script may still end normally."""
    for error in (each.error for each in outcomes if each.error):
        what = f"The rest of a process's work, which ended in {error.type}."
        yield Part(what, error.place.file, error.place.line) if error.place else Part(what)


def _variables(interpreter: Interpreter) -> dict[str, str]:
    found = interpreter.target.variables()
    # Nothing is forked from a preloaded torch here, so the script keeps its threads.
    for name in THREAD_VARIABLES:
        del found[name]
        found |= {name: os.environ[name]} if name in os.environ else {}
    # `PYTHONPATH=. python tools/train.py` is how many projects find their own modules.
    layers = list(map(str, interpreter.layers))
    found["GRADMATRIX_LAYERS"] = os.pathsep.join([*layers, *map(str, interpreter.fallbacks)])
    path = [str(STARTUP), *layers, targets.variables(False).get("PYTHONPATH", "")]
    found["PYTHONPATH"] = os.pathsep.join(filter(None, path))
    # As in an active environment, so that a script's `python` and `torchrun` are this one's.
    found["PATH"] = os.pathsep.join([str(interpreter.python.parent), found.get("PATH", os.defpath)])
    # Hydra would otherwise print the script's error, and exit.
    found["HYDRA_FULL_ERROR"] = "1"
    return found | {"PYTHONUNBUFFERED": "1", "PYTHONPYCACHEPREFIX": str(bytecode())}


def _death(status: int) -> Failure:
    if status >= 0:
        return Failure("Exit", f"the process {death(status)}")
    return Failure("Crash", f"the process was {death(status)}")


def _read(guard: Guard, folder: Path) -> Outcome | None:
    path = next(filter(Path.exists, (folder / RESULT, folder / SO_FAR)), None)
    if path is None:
        return None
    # Not msgspec's own parser, which refuses the lone surrogates of undecodable paths.
    return msgspec.convert(hidden_in(json.loads(guard.outward(path.read_text("utf-8")))), Outcome)


@dataclass(frozen=True)
class Start:
    """One start of a script under a tool."""

    script: Script
    tool: str
    settings: Mapping[str, Any]
    hash_seed: int = 0
    every_rank: bool = False
    """Whether the outcome has those of all training processes, as its `peers`."""
    steps: int | None = None
    """How many steps to take, if not as many as the request says."""


def _outcome(guard: Guard, at: Interpreter, name: str, job: Job, status: int | None) -> Outcome:
    folder = Path(job.folder)
    first, *read = (_read(guard, each) for each in (folder, *sorted(folder.glob(f"{CHILDREN}/*"))))
    children = [each for each in read if each]
    # Without a result of its own, the script put another program in its place.
    if first or (status == 0 and children):
        chosen = _of_the_trainer(first or Outcome(Ending.FINISHED), children)
        rest = [each for each in (first, *children) if each and each.process != chosen.process]
        peers = [each for each in rest if job.every_rank and (each.backwards or each.ranks > 1)]
        seen = [each.process for each in (chosen, *peers)]
        others = list(trainers.others(folder, seen, chosen.rank, chosen.ranks))
        if not chosen.error:
            # A helper may fail only because the first process has been ended.
            earlier = [each for each in rest if first and each.time < first.time]
            others += _ignored_errors([*peers, *earlier])
            finished = [each.process for each in children if each.ending is Ending.FINISHED]
            others += trainers.failed(folder, finished)
        parts = (replace(each, file=each.file.removeprefix(job.copy)) for each in others)
        return replace(chosen, others=list(dict.fromkeys(parts)), peers=peers)
    if (folder / LACKING).exists():
        raise GradmatrixError(
            f"{name} was not run, and nothing was checked: torch {at.target} "
            f"lacks a name that gradmatrix needs ({(folder / LACKING).read_text('utf-8')}). "
            "Upgrade gradmatrix, or use --torch latest."
        )
    if status is None:
        return Outcome(Ending.TIMEOUT)
    if not (folder / STARTED).exists():
        raise GradmatrixError(
            f"{name} was not run: {_death(status).message}, while gradmatrix was "
            f"setting up in {at.python}. If that environment can import torch and "
            "numpy, report this with the output above."
        )
    return Outcome(Ending.DIED, error=_death(status))


def launch_in_turn(
    guard: Guard, interpreter: Interpreter, starts: Sequence[Start], kept: bool = True
) -> list[Outcome]:
    """Each finds the files that those before it wrote. Unless `kept`, --keep-files does not."""
    with tempfile.TemporaryDirectory(dir=guard.shared) as scratch, guard.view(kept) as view:
        jobs, orders = [], []
        for n, start in enumerate(starts):
            script = start.script
            job = Job(
                start.tool,
                script.name if script.module else view.inward(str(script.path)),
                argv=list(map(view.inward, (script.name, *script.args))),
                steps=start.steps or guard.request.steps,
                timeout=guard.request.timeout,
                settings=dict(start.settings),
                folder=str(Path(scratch, str(n))),
                copy=view.copy,
                module=script.module,
                every_rank=start.every_rank,
            )
            job.save()
            jobs.append((script.name, job))
            command = [str(interpreter.python), str(BOOT), "script", job.folder]
            variables = _variables(interpreter) | {"PYTHONHASHSEED": str(start.hash_seed)}
            orders.append(view.order(command, variables, job.timeout + _GRACE))
        status = view.run(*orders)
        return [_outcome(guard, interpreter, name, job, status) for name, job in jobs]


def launch(
    guard: Guard,
    interpreter: Interpreter,
    script: Script,
    tool: str,
    settings: Mapping[str, Any],
    hash_seed: int = 0,
    kept: bool = True,
    every_rank: bool = False,
) -> Outcome:
    start = Start(script, tool, settings, hash_seed, every_rank)
    return launch_in_turn(guard, interpreter, [start], kept)[0]
