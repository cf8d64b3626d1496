"""What the controller asks of a script's run. Both sides import this, so it needs no torch."""

from __future__ import annotations

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

ROOT = "GRADMATRIX_RUN"
"""The variable that holds the first process's folder."""
JOB, RESULT, STARTED, LACKING = "job.json", "result.json", "started", "lacking"
SO_FAR = "so-far.json"
"""It stands in for the result if the process dies or hangs while it finishes its checks."""
FIRST, LOADING = "first", "loading"
"""The first process's name, and the prefix of a file for each child that is importing torch."""
CHILDREN = "children"
"""The folder that has one for each process that the script started."""
STARTUP = Path(__file__).with_name("startup")
"""It goes first on the path of each of the script's interpreters."""


@dataclass(frozen=True)
class Job:
    """Which script to run, for how long, and which tool watches it."""

    tool: str
    """The module whose `watch(job)` gives the `execution.Tool`."""
    script: str
    """An absolute path, or with `module` a module's name."""
    argv: list[str]
    steps: int
    timeout: float
    settings: dict[str, Any]
    """The tool's own."""
    folder: str
    """Scratch space, deleted after the run."""
    copy: str
    """The folder below which the project's copy stands. Empty in an overlay."""
    module: bool = False
    every_rank: bool = False
    """Whether the run waits for the result of each process that trains, and not only the first."""
    process: str = ""
    """The name of a child process. Empty in the first one."""

    def save(self) -> None:
        Path(self.folder).mkdir()
        Path(self.folder, JOB).write_text(json.dumps(asdict(self)), encoding="utf-8")


def load(folder: Path) -> Job:
    return Job(**json.loads((folder / JOB).read_text(encoding="utf-8")))
