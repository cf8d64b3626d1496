"""Gathering a child's warnings from both channels, and telling noise from the rest."""

from __future__ import annotations

import json
import re
from contextlib import suppress
from pathlib import Path

from gradmatrix.worker.case.job import Record, Task
from gradmatrix.worker.case.text import scrub

MOST_WARNINGS = 50

# On 1.4 and 1.5 a C++ warning in backward never reaches Python: it is only printed.
PRINTED_WARNING = re.compile(
    r"^(?:\[rank\d+\]:)?(?:\[?W\d* |(?:\S+: )?\w*Warning: ).*", re.MULTILINE
)

# Said of the machine, not of the code, by operations that the control run does not use.
OF_THE_MACHINE = re.compile(
    r"NVIDIA driver|CUDA initialization|Can't initialize NVML|Leaking Caffe2 thread-pool"
    r"|device_type of 'cuda', but CUDA is not available|Could not initialize NNPACK"
    r"|Unable to resolve hostname to a \(local\) address|use of fork\(\) may lead to deadlocks"
    r"|This DataLoader will create \d+ worker|'pin_memory' argument is set as true but no"
    r"|Failed to load image Python extension|There is an imbalance between your GPUs"
    r"|triton not found|but there was no current CUDA context|No CUDA runtime is found"
    r"|Not enough SMs to use"
)


def _read(path: Path) -> str:
    with suppress(OSError), path.open("rb") as file:
        return file.read(1 << 20).decode("utf-8", "replace")
    return ""


def _rank(line: str) -> int:
    """Ranks print in an order that changes from run to run."""
    found = re.match(r"\[rank(\d+)\]", line)
    return int(found[1]) if found else 0


def gather(folder: Path, task: Task, died: bool) -> Record:
    warnings = []
    for line in _read(folder / "warnings").splitlines():
        with suppress(ValueError):
            warnings.append(json.loads(line))
    stderr = _read(folder / "stderr")
    for line in sorted(dict.fromkeys(PRINTED_WARNING.findall(stderr)), key=_rank)[:MOST_WARNINGS]:
        printed = {"category": "stderr", "message": scrub(line, task.path, folder)}
        if printed not in warnings:
            warnings.append(printed)
    last_words = "\n".join(stderr[-1000:].strip().splitlines()[-3:]) if died else ""
    return {"warnings": warnings, "output": scrub(last_words, task.path, folder)}


def mark(warnings: list[Record], control: list[Record]) -> None:
    """Flag what a trivial run emits too, what comes on import, and what is about the machine."""
    usual = {warning["message"] for warning in control}
    for warning in warnings:
        warning["noise"] = bool(
            warning["message"] in usual
            or warning.get("phase") == "import"
            or OF_THE_MACHINE.search(warning["message"])
        )
