"""Trying `diagnose`, `compare` and `upgrade --script` on scripts whose right outcome is known.

Each script takes its device as its argument. A `bug_*` has `# <-` on its guilty line, and an
`unseen_*` on the line that cannot be checked. An `ok_*` is healthy.
"""

from __future__ import annotations

import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from gradmatrix.locations import DEVICE_SCRIPTS
from gradmatrix.tools.gpu.visit import Result, Visit

_STEPS = "3"


def _marked_line(script: Path) -> int:
    lines = script.read_text(encoding="utf-8").splitlines()
    return next(n for n, line in enumerate(lines, 1) if "# <-" in line)


def _ask(visit: Visit, script: Path, tool: str, *arguments: str | Path) -> tuple[int, Any]:
    common = ("--python", visit.python, "--json", "--", visit.device)
    status, printed = visit.call(f"{tool}-{script.stem}", tool, *arguments, *common)
    return status, msgspec.json.decode(printed) if printed else None


def _result(status: int, answer: Any, right: bool, expected: str) -> Result:
    if answer is None:
        return Result(2, "it gave no answer")
    return Result(0, expected) if right else Result(1, f"exit {status}, where {expected} is right")


def _diagnose(visit: Visit, script: Path) -> Result:
    status, answer = _ask(visit, script, "diagnose", script, "--verify")
    if script.stem.startswith("ok_") or answer is None:
        return _result(status, answer, status == 0, "an all-clear")
    line = _marked_line(script)
    if script.stem.startswith("unseen_"):
        named = any(f"{script.name}:{line}: " in part for part in answer["unchecked"])
        return _result(status, answer, status == 2 and named, f"line {line} as not checked")
    lines = [finding["at"] and finding["at"]["line"] for finding in answer["findings"]]
    return _result(status, answer, lines == [line], f"one finding, at line {line}")


def _compare(visit: Visit, script: Path) -> Result:
    twin = Path(shutil.copy(script, script.with_stem(f"twin_of_{script.stem}")))
    status, answer = _ask(visit, script, "compare", script, twin, "--steps", _STEPS)
    return _result(status, answer, status == 0, "the same gradients as its own copy")


def _upgrade(visit: Visit, script: Path) -> Result:
    sides = (visit.python, visit.python, "--device", visit.device, "--operator", "torch.neg")
    status, answer = _ask(visit, script, "upgrade", *sides, "--script", script)
    return _result(status, answer, status == 0, "no change from one torch to itself")


def tries(visit: Visit) -> Iterator[tuple[str, Callable[[Visit, Path], Result], Path]]:
    """The name of each try, its function and its script. The quickest come first."""
    # Inside an installed package, they would not count as the user's own code.
    folder = shutil.copytree(DEVICE_SCRIPTS, visit.scratch / "scripts", dirs_exist_ok=True)
    scripts = sorted(folder.glob("*.py"))
    if visit.device in ("cpu", "mps"):
        # These have no graphs to capture.
        scripts = [script for script in scripts if not script.stem.startswith("unseen_")]
    yield from ((f"diagnose {script.name}", _diagnose, script) for script in scripts)
    for name, function in (("compare", _compare), ("upgrade", _upgrade)):
        healthy = (script for script in scripts if script.stem.startswith("ok_"))
        yield from ((f"{name} {script.name}", function, script) for script in healthy)
