"""Running the script under the recorder, and reading what it left."""

from __future__ import annotations

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import msgspec

from gradmatrix.credentials import hidden_in
from gradmatrix.report.evidence import plain
from gradmatrix.runner.isolation.guard import Guard
from gradmatrix.runner.scripts import NO_BACKWARD, Ending, Outcome, Script, encodable, launch
from gradmatrix.runner.supply import Interpreter
from gradmatrix.worker.calls import layout
from gradmatrix.worker.calls.layout import LeftOut, Probe
from gradmatrix.worker.script.unchecked import Part

TOOL = "gradmatrix.worker.calls.tool"


class Report(msgspec.Struct, frozen=True):
    """What the recorder says when the script has ended."""

    size: int = 0
    full: bool = False
    left_out: list[LeftOut] = []
    compiled: bool = False
    unchecked: list[Part] = []
    traced: bool = False
    optimizers: dict[str, list[str]] = {}
    devices: list[str] = []


@dataclass(frozen=True)
class Recording:
    """One run of the script under the recorder."""

    script: Script
    limit: int
    """The most bytes of tensors that it may hold."""
    folder: Path
    at: Interpreter
    outcome: Outcome
    report: Report
    probes: list[Probe]
    ran: dict[str, set[int]]
    """The user's lines, by file."""

    @property
    def torch(self) -> str:
        return str(self.at.target)

    @property
    def problem(self) -> str:
        """Why it does not cover the steps that were asked for."""
        outcome, error = self.outcome, self.outcome.error
        if error:
            where = f" at {error.place}" if error.place else ""
            said = f"The script failed on torch {self.torch}{where}: {plain(str(error), 400)}"
            return " ".join([said.rstrip(".") + ".", *error.advice])
        if outcome.ending is Ending.TIMEOUT:
            said = "Time ran out while the script ran. Raise --timeout, or lower --steps."
        else:
            said = "" if self.probes or self.report.left_out else NO_BACKWARD
        return said and " ".join([said, *(f"Not checked: {each}" for each in outcome.others)])


def record(guard: Guard, at: Interpreter, script: Script, limit: int) -> Recording:
    out = guard.shared / f"calls-{at.target.name}"
    out.mkdir()
    outcome = launch(guard, at, script, TOOL, {"out": str(out), "limit": limit})
    report, folder = msgspec.convert(encodable(outcome.report or {}), Report), out / outcome.process
    rows = (json.loads(guard.outward(row)) for row in layout.rows(folder))
    probes = [layout.probe_of(encodable(hidden_in(row))) for row in rows]
    ran = defaultdict(set)
    for each in out.rglob(layout.LINES):
        for file, lines in json.loads(guard.outward(each.read_text("utf-8"))).items():
            ran[file].update(lines)
    return Recording(script, limit, folder, at, outcome, report, probes, dict(ran))
