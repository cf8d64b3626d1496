"""Crossing one form with the checks of a mode. Needs no torch, and names no operator.

A mode's probe is the eager one with its call inside a wrapper, such as
`checkpointed(lambda a: torch.sin(a))(a)`. So it is stored, shown and exported like any other.
"""

from __future__ import annotations

import ast
import re
from typing import Iterator

from gradmatrix.worker.modes.table import EAGER, MODES, Check, Mode
from gradmatrix.worker.probes import plan
from gradmatrix.worker.probes.plan import ORDINARY as ORDINARY
from gradmatrix.worker.probes.plan import Slot
from gradmatrix.worker.probes.probe import Probe, Trial

_MAKES_MODULE = re.compile(r"(weighted|nn\.[A-Z]\w*)$")


def slots(mode: str, operator: str) -> list[Slot]:
    if mode == EAGER:
        return plan.slots(operator)
    checks = MODES[mode].checks.items()
    return [(name, where) for name, check in checks for where in check.situations.split()]


def expression(form: str) -> str:
    """A program has a statement on each line, and its result on the last."""
    *steps, result = form.strip().split("\n")
    assigned = (re.sub(r"^(\w+) = ", r"\1 := ", step) for step in steps)
    return f"({', '.join(assigned)}, ({result}))[-1]" if steps else result


def _modules(call: str, node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Call) and _MAKES_MODULE.match(
        ast.get_source_segment(call, node.func) or ""
    ):
        yield ast.get_source_segment(call, node) or ""
    else:
        for child in ast.iter_child_nodes(node):
            yield from _modules(call, child)


def wrapped(probe: Probe, wrapper: str, mode: Mode) -> Probe:
    """People make a module before they compile its call, so the probe does too."""
    call, names, given = probe.call, probe.names, probe.names
    for n, module in enumerate(_modules(call, ast.parse(call)) if mode.compiles else ()):
        call = call.replace(module, f"module{n}", 1)
        names, given = f"{names}, module{n}", f"{given}, {module}"
    return probe._replace(call=f"{wrapper.format(f'lambda {names}: {call}')}({given})")


def _of_probe(plain: Probe, exact: Probe, mode: Mode, check: Check) -> Iterator[Trial]:
    """The trials of a probe in a mode. Their twin is the eager call, in float64 for half types."""
    # The further wrappers of a check treat the inputs unequally, which takes two of them.
    wrappers = check.wrappers if len(plain.inputs) > 1 else check.wrappers[:1]
    for layout in check.layouts:
        laid = plain.through(layout)
        for wrapper in wrappers:
            yield Trial(wrapped(laid, wrapper, mode), laid if check.dtype == "float32" else exact)


def trials(mode: str, operator: str, form: str, slot: Slot) -> list[Trial]:
    if mode == EAGER:
        return plan.trials(operator, form, slot)
    check = MODES[mode].checks[slot[0]]
    return [
        trial
        for plain, exact in plan.trials(operator, expression(form), (check.dtype, slot[1]))
        for trial in _of_probe(plain, exact or plain, MODES[mode], check)
    ]
