"""Naming this machine's processor, as far as it decides which kernels torch uses."""

from __future__ import annotations

import os
import platform
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from gradmatrix.results import Environment

_CPUINFO = Path("/proc/cpuinfo")
_INSTRUCTIONS = ("avx2", "avx512f", "avx512_bf16", "avx512_fp16", "amx_tile", "sve", "bf16")
_CHOOSING_KERNELS = (
    "ATEN_CPU_CAPABILITY",
    "DNNL_MAX_CPU_ISA",
    "MKL_CBWR",
    "MKL_DEBUG_CPU_TYPE",
    "MKL_ENABLE_INSTRUCTIONS",
    "ONEDNN_MAX_CPU_ISA",
    "OPENBLAS_CORETYPE",
)


def facts() -> dict[str, str]:
    """What Linux says of the first core. Elsewhere there is only a name."""
    with suppress(OSError), _CPUINFO.open(encoding="utf-8") as file:
        rows = (line.partition(":") for line in takewhile(str.strip, file))
        wanted = ("model name", "cpu family", "model", "CPU part", "flags", "Features")
        return {name.strip(): value.strip() for name, _, value in rows if name.strip() in wanted}
    return {"model name": platform.processor()}


def name() -> str:
    """Such as `AMD EPYC, model 25/1, avx2`, followed by the variables that override it."""
    found = facts()
    numbers = "/".join(found[key] for key in ("cpu family", "model", "CPU part") if key in found)
    flags = (found.get("flags") or found.get("Features", "")).split()
    parts = [found.get("model name") or platform.machine(), numbers and f"model {numbers}"]
    parts.append(" ".join(each for each in _INSTRUCTIONS if each in flags))
    parts += [f"{each}={os.environ[each]}" for each in _CHOOSING_KERNELS if os.environ.get(each)]
    if os.environ.get("LD_PRELOAD"):
        parts.append("with LD_PRELOAD")  # Its value is a local path, which results never hold.
    return ", ".join(filter(None, parts))


def is_this(environment: Environment | None) -> bool:
    """Whether results were measured on a processor like this one, set up in the same way."""
    return environment is not None and environment.processor == name()
