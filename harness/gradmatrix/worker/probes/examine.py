"""Putting one form through its plan, without repeating one failure under every other check."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Callable, Container, Dict, Iterable, Mapping

from gradmatrix.worker.case.text import scrub
from gradmatrix.worker.probes import accelerated, oracles, plan, subject
from gradmatrix.worker.probes.plan import BOUNDS, ORDINARY, Slot
from gradmatrix.worker.probes.probe import FAILURES, SOUND, Judged, Outcome, Place, Result, Trial

Record = Dict[str, Any]

_RANK = {outcome: n for n, outcome in enumerate(Outcome)}


def _sentence(text: str) -> str:
    line = scrub(text, "", Path.cwd()).partition("\n")[0]
    return re.sub(r" Please (file|report).*| \(Triggered internally.*", "", line)[:240]


@dataclass
class Examination:
    """One form on its way through the slots of a sweep, in any mode and on any device."""

    operator: str
    form: str
    device: str
    deaths: Mapping[Place, Result]
    """The trials that an earlier process did not survive."""
    begin: Callable[[Place], None]
    """Hears of each trial before it runs."""
    seen: dict[Slot, Outcome] = field(default_factory=dict)
    """The outcomes of the slots so far, in their order."""
    probes: int = 0
    failures: list[tuple[object, ...]] = field(default_factory=list)

    def run(
        self,
        slot: Slot,
        trials: Iterable[tuple[int, Trial]],
        judge: Callable[[Trial, Place], Judged],
    ) -> Result:
        """Run the numbered trials of the next slot until one fails, and give the worst result."""
        number, worst = len(self.seen), Result(Outcome.ABSENT)
        for n, planned in trials:
            if death := self.deaths.get((number, n)):
                trial, result = accelerated.on(planned, self.device), death
            else:
                self.begin((number, n))
                trial, result = judge(planned, (number, n))
            self.probes += result.outcome is not Outcome.ABSENT
            if _RANK[result.outcome] >= _RANK[worst.outcome]:
                worst = result
            if result.outcome in FAILURES:
                evidence = (_sentence(result.detail), result.along, result.step, result.stage)
                self.failures.append((number, trial, *evidence))
                break
        self.seen[slot] = worst.outcome
        return worst

    def record(self, absent: str, fingerprints: Mapping[int, float | None]) -> Record:
        """What the controller is sent. `absent` says why the call does not run, if that is so."""
        return {
            "outcomes": "".join(outcome.value for outcome in self.seen.values()),
            "probes": self.probes,
            "failures": self.failures,
            "fingerprints": fingerprints,
            "absent": _sentence(absent),
        }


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


def judge(trial: Trial, device: str, unaided: bool) -> Judged:
    """Judge a trial on a device. With `unaided`, an accelerator is not compared with the CPU."""
    if device == "cpu":
        return Judged(trial, oracles.judge(trial))
    return (accelerated.alone if unaided else accelerated.judge)(trial, device)


def examine(exam: Examination, unaided: Container[Place]) -> Record:
    """Examine a form in eager mode."""
    absent, fingerprints = "", {}
    fingerprinted = linear = random = False

    def judged(trial: Trial, at: Place) -> Judged:
        return judge(trial, exam.device, random or at in unaided)

    for number, slot in enumerate(plan.slots(exam.operator)):
        due = _is_due(slot, exam.seen) and not linear
        trials = plan.trials(exam.operator, exam.form, slot) if due else []
        new = ((n, trial) for n, trial in enumerate(trials) if not _repeats(trial, slot, exam.seen))
        worst = exam.run(slot, new, judged)
        if number == 0:
            absent = worst.detail if worst.outcome is Outcome.ABSENT else ""
            ran = worst.outcome in (*SOUND, Outcome.WRONG) and not oracles.refusal(trials[0].probe)
            # Each device draws other numbers, and so does each release.
            random = ran and subject.is_random(trials[0].probe)
            fingerprinted = worst.fingerprint is not None and not random
        # Elsewhere the gradient is the function's, and finite differences have checked it.
        if fingerprinted and slot[0] in ("reverse", "loop") and (number == 0 or worst.kink):
            fingerprints[number] = worst.fingerprint
        if slot == ("reverse", BOUNDS) and worst.outcome is Outcome.OK:
            # Later situations only change the values, which such a gradient does not read.
            linear = worst.fingerprint == fingerprints.get(0)
    return exam.record(absent, fingerprints)
