"""Putting one form through its plan, without repeating one failure under every other check."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any, Callable, Container, Dict, Mapping

from gradmatrix.worker.case.text import scrub
from gradmatrix.worker.probes import accelerated, oracles, plan, subject
from gradmatrix.worker.probes.plan import BOUNDS, ORDINARY, Slot
from gradmatrix.worker.probes.probe import FAILURES, SOUND, Outcome, Place, Result, Trial

Record = Dict[str, Any]

_RANK = {outcome: n for n, outcome in enumerate(Outcome)}


def _is_due(slot: Slot, seen: Mapping[Slot, Outcome]) -> bool:
    check, where = slot
    first = next(iter(seen.values()), Outcome.OK)
    if first not in SOUND:
        return slot == ("forward", ORDINARY) and first in (Outcome.WRONG, Outcome.DECLINED)
    if check in plan.LOOPS:
        return seen.get((check, ORDINARY), Outcome.OK) in SOUND
    _, after, unless = plan.CHECKS[check]
    if seen.get((unless, ORDINARY)) in FAILURES or seen.get(("reverse", where)) is Outcome.ABSENT:
        return False
    if seen.get((check, ORDINARY), Outcome.OK) not in SOUND:
        return False
    if where == "part-complex" and seen["reverse", "complex"] is Outcome.ABSENT:
        return False
    return not after or seen[after, where] is Outcome.OK


def _repeats(trial: Trial, slot: Slot, seen: Mapping[Slot, Outcome]) -> bool:
    """Whether this derivative has failed under its own check."""
    derivative = trial.probe.derivative
    return derivative != slot[0] and seen.get((derivative, ORDINARY)) in FAILURES


def _sentence(text: str) -> str:
    line = scrub(text, "", Path.cwd()).partition("\n")[0]
    return re.sub(r" Please (file|report).*| \(Triggered internally.*", "", line)[:240]


def judge(trial: Trial, device: str, unaided: bool) -> tuple[Trial, Result]:
    """Judge a trial on a device. With `unaided`, an accelerator is not compared with the CPU."""
    if device == "cpu":
        return trial, oracles.judge(trial)
    return (accelerated.alone if unaided else accelerated.judge)(trial, device)


def examine(
    operator: str,
    form: str,
    device: str,
    deaths: Mapping[Place, Result],
    unaided: Container[Place],
    begin: Callable[[Place], None],
) -> Record:
    """`deaths` are the trials that an earlier process did not survive. `begin` hears of each."""
    seen: dict[Slot, Outcome] = {}
    record: Record = {"probes": 0, "fingerprints": {}, "failures": []}
    fingerprinted = linear = random = False
    for number, slot in enumerate(plan.slots(operator)):
        worst, trials = Result(Outcome.ABSENT), []
        if _is_due(slot, seen) and not linear:
            trials = plan.trials(operator, form, slot)
        for n, trial in enumerate(trials):
            if _repeats(trial, slot, seen):
                continue
            result = deaths.get((number, n))
            if result is None:
                begin((number, n))
                trial, result = judge(trial, device, random or (number, n) in unaided)
            elif device != "cpu":
                trial = accelerated.on(trial, device)
            record["probes"] += result.outcome is not Outcome.ABSENT
            if _RANK[result.outcome] >= _RANK[worst.outcome]:
                worst = result
            if result.outcome in FAILURES:
                failure = (number, trial, _sentence(result.detail), result.along, result.step)
                record["failures"].append(failure)
                break
        seen[slot] = worst.outcome
        if slot == ("reverse", BOUNDS) and worst.outcome is Outcome.OK:
            # Later situations only change the values, which such a gradient does not read.
            linear = worst.fingerprint == record["fingerprints"].get(0)
        if number == 0:
            record["absent"] = _sentence(worst.detail) if worst.outcome is Outcome.ABSENT else ""
            ran = worst.outcome in (*SOUND, Outcome.WRONG) and not oracles.refusal(trials[0].probe)
            # Each device draws other numbers, and so does each release.
            random = ran and subject.is_random(trials[0].probe)
            fingerprinted = worst.fingerprint is not None and not random
        # Elsewhere the gradient is the function's, and finite differences have checked it.
        if fingerprinted and slot[0] in ("reverse", "loop") and (number == 0 or worst.kink):
            record["fingerprints"][number] = worst.fingerprint
    return {**record, "outcomes": "".join(outcome.value for outcome in seen.values())}
