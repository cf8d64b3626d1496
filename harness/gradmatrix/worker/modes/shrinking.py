"""Cutting a failing program down to its fewest statements and smallest sizes.

Each try costs a compilation, and the worker has no packages but torch and numpy. So this is one
greedy pass over the statements and one over the sizes.
"""

from __future__ import annotations

import re
from typing import Callable

from gradmatrix.worker.modes import plan, referee
from gradmatrix.worker.modes.table import MODES
from gradmatrix.worker.probes import forms
from gradmatrix.worker.probes.plan import SITUATIONS, Slot
from gradmatrix.worker.probes.probe import Judged


def smallest(
    name: str,
    form: str,
    slot: Slot,
    failing: Judged,
    stage: str,
    device: str,
    still_there: Callable[[], None],
) -> Judged:
    """Shrink a program that fails in the mode of this name, at this stage of the compiler.

    `still_there` is called before each try.
    """
    steps, situation = form.strip().split("\n"), SITUATIONS[slot[1]]
    sizes = {**forms.SIZES, **(situation.sizes or {})}
    where = plan.ORDINARY if situation.sizes else slot[1]

    def fails(lines: list[str], some: dict[str, int]) -> bool:
        nonlocal failing
        text = forms.sized("\n".join(lines), some)
        if not (found := forms.call("", plan.expression(text))) or not found.arguments:
            return False
        for trial in plan.trials(name, "", text, (slot[0], where)):
            still_there()
            result = referee.judge(MODES[name], referee.at_stage(trial, stage), device)
            if result.outcome is failing.result.outcome:
                failing = Judged(trial, result)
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
