"""Trying `diagnose`, `compare` and `upgrade --script` on scripts whose right outcome is known.

Each script takes its device as its argument. A `bug_*` has `# <-` on its guilty line, and an
`unseen_*` on the line that cannot be checked. An `ok_*` is healthy.
"""

from __future__ import annotations

import shutil
from pathlib import Path
from typing import Any

import msgspec

from gradmatrix.locations import DEVICE_SCRIPTS
from gradmatrix.tools.gpu.visit import Result, Visit

_IF_HEALTHY = {
    "diagnose": "an all-clear",
    "compare": "the same gradients as its own copy",
    "upgrade": "no change from one torch to itself",
}
"""What each tool must find in a healthy script. The quickest tool comes first."""


def _arguments(visit: Visit, tool: str, script: Path) -> list[str | Path]:
    if tool == "diagnose":
        return [script, "--verify"]
    if tool == "compare":
        twin = shutil.copy(script, script.with_stem(f"twin_of_{script.stem}"))
        return [script, twin, "--steps", "3"]
    sides = (visit.python, visit.python)
    return [*sides, "--device", visit.device, "--operator", "torch.neg", "--script", script]


def _judged(tool: str, script: Path, status: int, answer: dict[str, Any]) -> tuple[bool, str]:
    """Whether the tool's answer is right, and what the right answer is."""
    if script.stem.startswith("ok_"):
        return status == 0, _IF_HEALTHY[tool]
    source = script.read_text(encoding="utf-8").splitlines()
    line = next(n for n, text in enumerate(source, 1) if "# <-" in text)
    if script.stem.startswith("unseen_"):
        named = any(f"{script.name}:{line}: " in part for part in answer["unchecked"])
        return status == 2 and named, f"line {line} as not checked"
    lines = [finding["at"] and finding["at"]["line"] for finding in answer["findings"]]
    return lines == [line], f"one finding, at line {line}"


def attempt(visit: Visit, tool: str, script: Path) -> Result:
    common = ("--python", visit.python, "--json", "--", visit.device)
    arguments = _arguments(visit, tool, script)
    status, printed = visit.call(f"{tool}-{script.stem}", tool, *arguments, *common)
    if not printed:
        return Result(2, "it gave no answer")
    right, expected = _judged(tool, script, status, msgspec.json.decode(printed))
    return Result(0, expected) if right else Result(1, f"exit {status}, where {expected} is right")


def tries(visit: Visit) -> dict[str, tuple[str, Path]]:
    """The tool and the script of each try, by its name. Only `diagnose` gets the faulty scripts."""
    # Inside an installed package, they would not count as the user's own code.
    folder = shutil.copytree(DEVICE_SCRIPTS, visit.scratch / "scripts", dirs_exist_ok=True)
    scripts = sorted(folder.glob("*.py"))
    if visit.device in ("cpu", "mps"):
        # These have no graphs to capture.
        scripts = [script for script in scripts if not script.stem.startswith("unseen_")]
    return {
        f"{tool} {script.name}": (tool, script)
        for tool in _IF_HEALTHY
        for script in scripts
        if tool == "diagnose" or script.stem.startswith("ok_")
    }
