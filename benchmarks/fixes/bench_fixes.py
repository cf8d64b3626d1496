"""Check each fix's gradient and its peak memory, or time it. `nox -s bench` runs this."""

from __future__ import annotations

import ctypes
import gc
import os
import platform
import re
from contextlib import contextmanager
from itertools import groupby
from pathlib import Path
from typing import Any, Iterator

import pytest
import torch
from families import FIXES, Fix
from packaging.specifiers import SpecifierSet
from packaging.version import Version
from workloads import Step

from gradmatrix.worker import devices
from gradmatrix.worker.case import control

DEVICE = os.environ.get("BENCH_DEVICE", "cpu")
ROUNDS = int(os.environ.get("BENCH_ROUNDS", "7"))
RELEASE = Version(Version(torch.__version__).base_version)
USABLE = [fix for fix in FIXES if RELEASE in SpecifierSet(fix.needs)]
FAMILIES = [list(fixes) for _, fixes in groupby(USABLE, key=lambda fix: fix.family)]
RESOLUTION = 1_000_000
"""The kernel counts resident pages in batches, so a smaller peak would be mostly noise."""

_steps: dict[Fix, Step] = {}


def resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


@contextmanager
def heap_without_gaps() -> Iterator[None]:
    """A tensor that glibc puts into a gap of its heap reuses resident pages, and is not counted."""
    libc = ctypes.CDLL(None)
    libc.malloc.restype = libc.sbrk.restype = ctypes.c_void_p
    end = libc.sbrk(0)
    held = []
    while (block := libc.malloc(int(os.environ["MALLOC_MMAP_THRESHOLD_"]))) < end:
        held.append(block)
    libc.malloc_trim(0)
    yield
    for each in (*held, block):
        libc.free(ctypes.c_void_p(each))


def peak_bytes(step: Step) -> int | None:
    """The most that a step holds at once. `costs.py` has glibc give each freed tensor back."""
    gc.collect()  # An earlier model that was freed during the count would lower it.
    if DEVICE != "cpu":
        torch.cuda.reset_max_memory_allocated()
        before = torch.cuda.memory_allocated()
        step()
        return torch.cuda.max_memory_allocated() - before
    if platform.libc_ver()[0] != "glibc":
        return None
    with heap_without_gaps():
        Path("/proc/self/clear_refs").write_text("5")  # resets the peak
        before = resident("VmRSS")
        step()
        return max(resident("VmHWM") - before, RESOLUTION)


@pytest.mark.parametrize("fix", USABLE, ids=lambda fix: f"{fix.family}: {fix.name}")
def test_gradient_and_memory(benchmark: Any, fix: Fix) -> None:
    control.prepare(DEVICE, threads=1)
    got, expected = fix.make(DEVICE)(), fix.reference(DEVICE)
    assert len(got) == len(expected)
    for gradient, reference in zip(got, expected):
        assert (gradient - reference).abs().max() <= 1e-4 * reference.abs().max()
    del got, expected
    # A new model, so that no gradient from an earlier step is freed during the count.
    peak = benchmark.pedantic(peak_bytes, (fix.make(DEVICE),))
    benchmark.extra_info.update(
        family=fix.family, name=fix.name, variants=fix.variants, is_fix=fix.is_fix, peak=peak
    )


@pytest.mark.parametrize("fix", [f for fixes in FAMILIES for _ in range(ROUNDS) for f in fixes])
def test_one_round(benchmark: Any, fix: Fix) -> None:
    control.prepare(DEVICE, threads=1)
    if any(other.family != fix.family for other in _steps):
        _steps.clear()
    if fix not in _steps:
        _steps[fix] = fix.make(DEVICE)
        _steps[fix]()

    def timed() -> None:
        _steps[fix]()
        devices.wait(DEVICE)

    benchmark.extra_info.update(family=fix.family, name=fix.name)
    benchmark.pedantic(timed)
