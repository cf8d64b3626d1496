"""Putting one form through the checks of a mode."""

from __future__ import annotations

import functools
import importlib
import importlib.util
import re
from pathlib import Path
from typing import Any, Callable, Dict, Mapping

import torch

from gradmatrix.worker.case.text import scrub
from gradmatrix.worker.modes import plan, referee, shrinking
from gradmatrix.worker.modes.table import MODES, Check, Mode
from gradmatrix.worker.probes import subject
from gradmatrix.worker.probes.probe import FAILURES, SOUND, Outcome, Place, Result

Record = Dict[str, Any]

_RANK = {outcome: n for n, outcome in enumerate(Outcome)}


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
        subject._NAMES.update({key: each for key, each in found.items() if key[0] != "_"})


def examine(
    name: str,
    operator: str,
    form: str,
    device: str,
    deaths: Mapping[Place, Result],
    begin: Callable[[Place], None],
    skipped: str,
) -> Record:
    """`deaths` are the trials that an earlier process did not survive. `begin` hears of each.

    `skipped` says why none of them is to be run, if that is so.
    """
    mode, outcomes, probes, failures = MODES[name], [], 0, []
    ended = {key for key, check in mode.checks.items() if skipped or not is_offered(check)}
    for number, slot in enumerate(plan.slots(name, operator)):
        worst, due = Outcome.ABSENT, slot[0] not in ended
        graphs = _graphs(mode) if due else 0
        for n, trial in enumerate(plan.trials(name, operator, form, slot) if due else ()):
            result, stage = deaths.get((number, n)), ""
            if result is None:
                begin((number, n))
                result = referee.judge(mode, trial, device)
                if mode.compiles and result.outcome in FAILURES:
                    stage = referee.stage_of(mode, trial, device)
                    still_there = functools.partial(begin, (number, n))
                    trial, result = shrinking.smallest(
                        mode, form, slot, (trial, result), stage, device, still_there
                    )
            probes += result.outcome is not Outcome.ABSENT
            worst = max(worst, result.outcome, key=_RANK.__getitem__)
            if result.outcome in FAILURES:
                said = scrub(result.detail, "", Path.cwd())[:240]
                failures.append((number, referee.on(trial, device), said, None, 0.0, stage))
                break
        if mode.compiles and worst in FAILURES:
            # Every further check would compile the same fault again.
            ended.update(mode.checks)
        elif slot[1] == plan.ORDINARY:
            ended.update([slot[0]] * (worst not in SOUND))
        elif due and worst in SOUND and _graphs(mode) > graphs:
            # Other values are worth trying only while they reuse the kernels.
            ended.add(slot[0])
        outcomes.append(worst.value)
    offered = any(map(is_offered, mode.checks.values()))
    absent = (
        "the call does not run in this mode and dtype" if offered else "this release lacks the mode"
    )
    return {
        "probes": probes,
        "fingerprints": {},
        "failures": failures,
        "outcomes": "".join(outcomes),
        "absent": "" if probes else skipped or absent,
    }
