"""Putting one form through the checks of a mode."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re

import torch

from gradmatrix.worker.modes import plan, referee, shrinking
from gradmatrix.worker.modes.table import MODES, Check, Mode
from gradmatrix.worker.probes import accelerated, subject
from gradmatrix.worker.probes.examine import Examination, Record
from gradmatrix.worker.probes.plan import Slot
from gradmatrix.worker.probes.probe import FAILURES, SOUND, Judged, Place, Result, Trial


def _release(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def is_offered(check: Check) -> bool:
    return _release(torch.__version__) >= _release(check.since)


def _graphs(mode: Mode) -> int:
    """How many have been compiled."""
    return torch._dynamo.utils.counters["stats"]["unique_graphs"] if mode.compiles else 0


def load(mode: str) -> None:
    """Let a probe's call name the functions of this mode, if it has any."""
    name = f"{__package__}.{mode}"
    if importlib.util.find_spec(name):
        found = vars(importlib.import_module(name))
        subject.SCOPE.update({key: each for key, each in found.items() if key[0] != "_"})


def _judged(name: str, exam: Examination, slot: Slot, trial: Trial, at: Place) -> Judged:
    """A compiled trial that fails is traced to its stage, and made as small as it can be."""
    mode, device, stage = MODES[name], exam.device, ""
    result = referee.judge(mode, trial, device)
    if mode.compiles and result.outcome in FAILURES:
        stage, still_there = referee.stage_of(mode, trial, device), lambda: exam.begin(at)
        failing = Judged(trial, result)
        trial, result = shrinking.smallest(
            name, exam.form, slot, failing, stage, device, still_there
        )
    return Judged(accelerated.on(trial, device), Result(result.outcome, result.detail, stage=stage))


def examine(name: str, exam: Examination, skipped: str) -> Record:
    """Examine a form in the mode of this name. `skipped` says why no trial is to run, if so."""
    mode = MODES[name]
    offered = {key for key, check in mode.checks.items() if is_offered(check)}
    due = set() if skipped else set(offered)
    for slot in plan.slots(name, exam.operator):
        check, where = slot
        trials = plan.trials(name, exam.operator, exam.form, slot) if check in due else []
        graphs = _graphs(mode) if trials else 0
        worst = exam.run(slot, enumerate(trials), functools.partial(_judged, name, exam, slot))
        if mode.compiles and worst.outcome in FAILURES:
            # Every further check would compile the same fault again.
            due.clear()
        elif where == plan.ORDINARY:
            if worst.outcome not in SOUND:
                due.discard(check)
        elif worst.outcome in SOUND and _graphs(mode) > graphs:
            # Other values are worth trying only while they reuse the kernels.
            due.discard(check)
    absent = (
        "the call does not run in this mode and dtype" if offered else "this release lacks the mode"
    )
    return exam.record("" if exam.probes else skipped or absent, {})
