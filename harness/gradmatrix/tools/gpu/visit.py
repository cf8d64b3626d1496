"""One visit to a GPU machine: running gradmatrix's commands, and the summary of how they ended."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gradmatrix.errors import GradmatrixError
from gradmatrix.files import write_atomically
from gradmatrix.runner import process

SUMMARY = "summary.json"


class OutOfTime(Exception):
    """The visit's time ended before a command did."""


class Result(msgspec.Struct, frozen=True):
    """How one stage, or one try of a script, ended."""

    status: int
    """0 if all is as expected, 1 if there is something to look into, and 2 if it could not run."""
    text: str


class Summary(msgspec.Struct):
    """The results so far on a GPU machine, which are saved so that a later visit can go on."""

    torch: str
    device: str
    stages: dict[str, Result] = {}
    """The result of each stage that has ended."""
    scripts: dict[str, Result] = {}

    @classmethod
    def of(cls, folder: Path, torch: str, device: str) -> Summary:
        path = folder / SUMMARY
        if not path.exists():
            return cls(torch, device)
        try:
            found = msgspec.json.decode(path.read_bytes(), type=cls)
        except msgspec.DecodeError as error:
            raise GradmatrixError(f"{path} is damaged ({error}). Choose another --out.") from error
        if (found.torch, found.device) != (torch, device):
            raise GradmatrixError(
                f"{folder} holds a run of torch {found.torch} on {found.device}, and this one is "
                f"of {torch} on {device}. Choose another --out."
            )
        return found


@dataclass(frozen=True)
class Visit:
    """One run of `gradmatrix gpu`: its interpreter, its results, its folders and its deadline."""

    python: Path
    summary: Summary
    jobs: int
    """How many processes share the device."""
    folder: Path
    """It holds all that is kept."""
    scratch: Path
    deadline: float
    """When the visit must end, on the clock of `time.monotonic`."""

    @property
    def device(self) -> str:
        return self.summary.device

    def save(self) -> None:
        content = msgspec.json.format(msgspec.json.encode(self.summary))
        write_atomically(self.folder / SUMMARY, content)

    def measure(self, log: str, command: str, *arguments: str | Path) -> int:
        """The status of `run` or `sweep` with this visit's options, which `arguments` outweigh."""
        where = ("--python", self.python, "--device", self.device, "--gpu-jobs", str(self.jobs))
        return self.call(log, command, *where, *arguments)[0]

    def call(self, log: str, *arguments: str | Path) -> tuple[int, bytes]:
        """The command's status and standard output. All that it prints also goes into the log."""
        left = self.deadline - time.monotonic()
        if left <= 0:
            raise OutOfTime
        path = self.folder / "logs" / f"{log}.txt"
        path.parent.mkdir(exist_ok=True)
        command = [sys.executable, "-m", "gradmatrix", *arguments]
        # A command that is ended by the time limit cannot remove its temporary files.
        variables = os.environ | dict.fromkeys(("TMPDIR", "TEMP", "TMP"), str(self.scratch))
        with (
            path.open("ab") as file,
            process.started(
                command, variables, None, left, stdout=subprocess.PIPE, stderr=file
            ) as running,
        ):
            assert running.popen.stdout
            printed = running.popen.stdout.read()
            status = running.wait()
            file.write(printed)
        if status is None:
            raise OutOfTime
        return status if status in (0, 1) else 2, printed
