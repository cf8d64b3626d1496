"""Telling what an exception in a child means: the variant's failure, or something else's."""

from __future__ import annotations

import re
import traceback
from pathlib import Path
from unittest import SkipTest

import torch

from gradmatrix.worker.case import observe
from gradmatrix.worker.case.job import OF_PLATFORM, Record, Task
from gradmatrix.worker.case.returned import CaseError
from gradmatrix.worker.devices import DeviceError

NOTHING_COMPARED = (
    "this is a plain script, so no gradient was compared. "
    "For that, define `broken()` and `expected()`"
)

# Raised where the system, the Python or the build lacks what the code needs.
_OF_THE_PLATFORM = re.compile(
    r"which this platform lacks|this build has no torch\.distributed"
    r"|not yet supported for torch\.compile|(Dynamo|torch\.compile) is not supported on"
    r"|No working C\+\+ compiler|Compiler: \S+ is not found|Distributed package doesn't have"
    r"|not compiled with (MKL|MKLDNN)|MKL-?DNN build is disabled"
    r"|module 'os' has no attribute 'fork'|cannot find context for 'fork'"
    r"|No module named 'torch\._C\._distributed"
    r"|Found no NVIDIA driver|No CUDA GPUs are available|Torch not compiled with \w+ enabled"
    r"|not linked with support for \w+ devices"
)
_OUT_OF_MEMORY = re.compile(
    r"DefaultCPUAllocator: (can't allocate|not enough) memory|std::bad_alloc|Cannot allocate memory"
)


def _lacks_distributed(message: str) -> bool:
    return "distributed" in message and not torch.distributed.is_available()


def _lacks_torchvision(error: BaseException) -> bool:
    if isinstance(error, ModuleNotFoundError) and error.name == "torchvision":
        return True
    frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(
        frame.f_code.co_name == "<module>" and frame.f_globals.get("__name__") == "torchvision"
        for frame in frames
    )


def describe(error: BaseException, task: Task, folder: Path, imported: bool) -> Record:
    """The outcome is `raised` only if nothing but the function explains the exception."""
    seen = observe.exception(error, task, folder)
    message = seen["message"]
    if isinstance(error, DeviceError):
        return {"outcome": "unavailable", "detail": message}
    if _OF_THE_PLATFORM.search(message) or _lacks_distributed(message):
        return {"outcome": "unavailable", "detail": f"{OF_PLATFORM}: {message}"}
    if isinstance(error, SkipTest):
        return {"outcome": "skipped", "detail": message}
    if isinstance(error, CaseError):
        return {"outcome": "faulty", "detail": f"`{task.function}` {message}"}
    if _lacks_torchvision(error):
        detail = f"torchvision does not import ({message}). Install it in that interpreter"
        return {"outcome": "unavailable", "detail": detail}
    if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(message):
        return {"outcome": "died", "detail": "passed the memory cap"}
    if "CUDA out of memory" in message:
        return {"outcome": "unavailable", "detail": "the GPU is out of memory; lower --gpu-jobs"}
    if not imported:
        return {"outcome": "faulty", "detail": "the file does not import", "exception": seen}
    if isinstance(error, SystemExit):
        return {"outcome": "died", "detail": f"called sys.exit({message}) and left no result"}
    detail = NOTHING_COMPARED if task.script else ""
    return {"outcome": "raised", "exception": seen, "detail": detail}
