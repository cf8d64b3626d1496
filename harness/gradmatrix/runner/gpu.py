"""Seeing a GPU without importing torch."""

from __future__ import annotations

import os
import sys
from dataclasses import dataclass
from functools import cache
from subprocess import DEVNULL, SubprocessError, check_output

from gradmatrix.errors import did_you_mean
from gradmatrix.worker.accelerators import KNOWN

NO_GPU = "no NVIDIA GPU is visible: check `nvidia-smi` and CUDA_VISIBLE_DEVICES"
_MEGABYTES_EACH = 2000
"""A process's CUDA context, its libraries' workspaces and its tensors."""


@dataclass(frozen=True)
class Gpus:
    """The machine's NVIDIA cards and the version of their driver, as `nvidia-smi` gives them."""

    names: tuple[str, ...]
    driver: str


def _query(fields: str) -> list[str]:
    """A line for each GPU."""
    command = ["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader,nounits"]
    try:
        answer = check_output(command, stdin=DEVNULL, stderr=DEVNULL, text=True, timeout=60)
    except (OSError, SubprocessError):
        return []
    return answer.splitlines()


@cache
def installed() -> Gpus | None:
    rows = [line.rpartition(", ") for line in _query("name,driver_version") if ", " in line]
    return Gpus(tuple(row[0] for row in rows), rows[0][2].strip()) if rows else None


def visible() -> Gpus | None:
    return None if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1") else installed()


def room(device: str) -> int:
    """How many processes the device has the memory for. Where that is not known, it is two."""
    if device == "cpu":
        return sys.maxsize
    lines = _query("memory.free") if device == "cuda" else []
    free = [int(line) for line in lines if line.isdigit()]
    return max(1, min(free) // _MEGABYTES_EACH) if free else 2


def why_not(device: str, own_interpreter: bool) -> str | None:
    """Why installing a release for this device would be in vain, if that is known.

    The user's own interpreter costs no download, so it gets to look for the device itself.
    """
    if own_interpreter:
        return None
    if device not in KNOWN:
        return (
            f"torch's releases have no device called {device}.{did_you_mean(device, KNOWN)} "
            "If a plug-in adds it, give the Python that has the plug-in."
        )
    return NO_GPU if device == "cuda" and not visible() else None
