"""Cutting a failing program down to its fewest statements and smallest sizes.

Each try costs a compilation, and the worker has no packages but torch and numpy. So this is one
greedy pass over the statements and one over the sizes.
"""

from __future__ import annotations

import re
from typing import Callable, Tuple

from gradmatrix.worker.modes import plan, referee
from gradmatrix.worker.modes.table import Mode
from gradmatrix.worker.probes import forms
from gradmatrix.worker.probes.plan import SITUATIONS, Slot
from gradmatrix.worker.probes.plan import trials as eager_trials
from gradmatrix.worker.probes.probe import Result, Trial

Failing = Tuple[Trial, Result]


def _sized(text: str, sizes: dict[str, int]) -> str:
    return re.sub(rf"(?<![\w.])[{''.join(sizes)}]\b", lambda found: str(sizes[found[0]]), text)


def smallest(
    mode: Mode,
    form: str,
    slot: Slot,
    failing: Failing,
    stage: str,
    device: str,
    still_there: Callable[[], None],
) -> Failing:
    """`stage` is the one at fault. `still_there` is called before each try."""
    steps, situation = form.strip().split("\n"), SITUATIONS[slot[1]]
    sizes = {**forms.SIZES, **(situation.sizes or {})}
    check, where = mode.checks[slot[0]], plan.ORDINARY if situation.sizes else slot[1]

    def fails(lines: list[str], some: dict[str, int]) -> bool:
        nonlocal failing
        text = _sized(plan.expression("\n".join(lines)), some)
        if not (found := forms.call("", text)) or not found.arguments:
            return False
        for plain, exact in eager_trials("", text, (check.dtype, where)):
            for trial in plan.of_probe(plain, exact or plain, mode, check):
                still_there()
                result = referee.judge(mode, referee.at_stage(trial, stage), device)
                if result.outcome is failing[1].outcome:
                    failing = trial, result
                    return True
        return False

    if len(steps) == 1:
        return failing
    for n in reversed(range(1, len(steps) - 1)):
        if fails(steps[:n] + steps[n + 1 :], sizes):
            del steps[n]
    for result in ("t", "u"):
        if steps[-1] not in ("t", "u") and fails([*steps[:-1], result], sizes):
            steps[-1] = result
    for letter in (each for each in sizes if re.search(rf"\b{each}\b", " ".join(steps))):
        smaller = (n for n in (1, 2, 3, 9, 17) if n < sizes[letter])
        working = (n for n in smaller if fails(steps, {**sizes, letter: n}))
        sizes[letter] = next(working, sizes[letter])
    return failing
