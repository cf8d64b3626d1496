"""Running the tasks of one environment in a worker, and reading its events."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Callable, Generator, Iterable
from functools import partial
from pathlib import Path
from subprocess import PIPE

import psutil

from gradmatrix.errors import UnavailableError
from gradmatrix.results import Environment
from gradmatrix.runner import gpu, processor
from gradmatrix.runner.process import Ceiling, is_too_long, last_words, started
from gradmatrix.sizes import GB
from gradmatrix.worker import BOOT
from gradmatrix.worker.case.job import Record, Settings
from gradmatrix.worker.processes import STARTUP_LIMIT

# What a child holds before its function starts: torch itself, and an accelerator's driver.
_ON_CPU, _ON_ACCELERATOR = 1 * GB, 5 * GB
_CHILD_TMPDIR = "/gradmatrix-XXXXXXXX/9999/work"
"""The form of a child's own temporary folder, below the usual one."""


IMPORTING: Record = {"task": None}
"""The first event. The worker needs seconds to import torch, and uses one core for that."""


def _temporary() -> str:
    """A DataLoader's workers make a socket below it, and a socket's path must be short."""
    usual = tempfile.gettempdir()
    too_long = is_too_long(os.path.realpath(usual) + _CHILD_TMPDIR)
    return "/tmp" if too_long and os.access("/tmp", os.W_OK) else usual


def _mark(folder: Path, greedy: psutil.Process) -> None:
    """Note which process passed the memory cap, so that the worker can say why its child died."""
    for owner in (greedy, *greedy.parents()):
        (folder / f"memory-{owner.pid}").touch()


def of_kind(
    kind: str,
    save: Callable[[Path], object],
    python: Path,
    variables: dict[str, str],
    settings: Settings,
    devices: Iterable[str],
) -> Generator[Record, None, None]:
    """Yield the events of a worker of that kind. Closing the generator ends every process.

    `save` writes the file that holds its job.
    """
    most = settings.memory + (_ON_CPU if set(devices) == {"cpu"} else _ON_ACCELERATOR)
    patience = 2 * (STARTUP_LIMIT + settings.timeout)
    with (
        tempfile.TemporaryDirectory(
            prefix="gradmatrix-", dir=_temporary(), ignore_cleanup_errors=True
        ) as name,
        tempfile.TemporaryFile() as log,
    ):
        folder = Path(name).resolve()
        save(folder / "job.json")
        with started(
            [python, BOOT, kind, folder],
            {**variables, "TMPDIR": str(folder)},
            folder,
            patience,
            stdin=PIPE,
            stderr=log,
            ceiling=Ceiling(most, partial(_mark, folder)),
        ) as worker:
            yield IMPORTING
            for line in worker.popen.stdout or ():
                worker.allow(patience)
                # A sitecustomize module may have printed first.
                if line.startswith(b'{"task"') and line.endswith(b"\n"):
                    yield json.loads(line)
            status = worker.popen.wait()
        if status:
            said = last_words(log)[:300]
            raise UnavailableError(
                f"its worker ended with status {status}{f' ({said})' if said else ''}. "
                "Check that `import torch` works there, then run again: what is finished is kept."
            )


def environment_of(event: Record, device: str) -> Environment:
    """What a worker says of its environment, together with this machine's processor and driver."""
    gpus = gpu.visible() if device == "cuda" else None
    driver = gpus.driver if gpus else None
    return Environment(**event["environment"], driver=driver, processor=processor.name())
