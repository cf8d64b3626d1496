"""Replaying a recording's probes in one environment. A crash or a hang costs one probe."""

from __future__ import annotations

import json
import os
import subprocess
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import msgspec

from gradmatrix.errors import UnavailableError
from gradmatrix.runner import process
from gradmatrix.runner.sketches import Sketch
from gradmatrix.runner.supply import Interpreter
from gradmatrix.runner.sweep import POISON
from gradmatrix.worker import BOOT
from gradmatrix.worker.calls import layout
from gradmatrix.worker.processes import STARTUP_LIMIT, death


class Answer(msgspec.Struct, frozen=True):
    number: int
    stage: Literal["absent", "forward", "backward", "crash", "timeout", "done"] = "crash"
    """Where it failed, if it did."""
    error: str = ""
    epsilon: float = 0.0
    """Of the coarsest dtype in the call."""
    outputs: list[Sketch] = []
    gradients: list[Sketch] = []
    # The rest comes only from a close replay.
    random: bool = False
    sizes: list[Sketch] = []
    """Of the outputs' absolute values."""
    wide: list[Sketch] = []
    """The gradients in float64."""
    nudged: list[Sketch] = []
    """The same, from values that were moved as far as rounding moves them."""
    onward: list[list[Sketch]] = []
    """For each gradient, what becomes of it in float64 a few calls further back."""
    differences: str = ""
    """The name of the `Outcome` that finite differences give in float64."""
    elsewhere: bool = False
    """Whether float64 was computed on the CPU, for a call that ran on an accelerator."""
    belied: bool = False
    """Whether the call's own results, in its own precision, contradict its gradient."""


def _wait(running: process.Process, answers: Path, seconds: float) -> int | None:
    """The time limit is for one probe."""
    size = 0
    while running.popen.poll() is None:
        time.sleep(0.05)
        if answers.stat().st_size != size:
            size = answers.stat().st_size
            running.allow(seconds)
    return running.wait()


def replay(
    at: Interpreter,
    device: str,
    recording: Path,
    numbers: Sequence[int],
    closely: bool,
    seconds: float,
) -> dict[int, Answer]:
    # Two sides run at once.
    threads = str(max(1, (os.cpu_count() or 1) // 2))
    variables = (
        at.target.variables() | POISON | {"OMP_NUM_THREADS": threads, "MKL_NUM_THREADS": threads}
    )
    found: dict[int, Answer] = {}
    while left := [number for number in numbers if number not in found]:
        with tempfile.TemporaryDirectory(dir=recording) as name, tempfile.TemporaryFile() as log:
            job = {
                "recording": str(recording),
                "device": device,
                "numbers": left,
                "closely": closely,
            }
            Path(name, layout.JOB).write_text(json.dumps(job), "utf-8")
            (answers := Path(name, layout.ANSWERS)).touch()
            command = (at.python, BOOT, "replay", name)
            with process.started(
                command, variables, name, STARTUP_LIMIT, stdout=log, stderr=subprocess.STDOUT
            ) as running:
                status = _wait(running, answers, seconds)
            lines = answers.read_bytes().split(b"\n")[:-1]
            if not lines:
                raise UnavailableError(
                    f"torch {at.target} on {device} could not replay the calls: "
                    f"{process.last_words(log) or 'it did not start in time'}"
                )
        given = [msgspec.json.decode(line, type=Answer) for line in lines]
        found |= {answer.number: answer for answer in given}
        if (last := given[-1]).stage == "crash":
            if status is None:
                found[last.number] = Answer(
                    last.number, "timeout", f"still running after {seconds:g} s"
                )
            elif last.number == left[0]:
                found[last.number] = Answer(
                    last.number, "crash", f"the process was {death(status)}"
                )
            else:
                # An earlier probe may have damaged the memory, so it gets a process of its own.
                del found[last.number]
    return found
