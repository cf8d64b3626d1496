"""Telling a change in torch from a difference between the machines that measured the two sides."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from gradmatrix import results
from gradmatrix.errors import GradmatrixError
from gradmatrix.results import Sheet, changes
from gradmatrix.results.sweeps import Sweep
from gradmatrix.runner import processor
from gradmatrix.tools.upgrade import operators
from gradmatrix.tools.upgrade.sides import Side
from gradmatrix.worker.script.unchecked import Part

T = TypeVar("T", Sheet, Sweep)


@dataclass(frozen=True)
class Confirmed(Generic[T]):
    """The results of an upgrade's two sides, with what is due to the machine set apart."""

    sides: list[T]
    """Wherever the two differ, both were measured on one machine."""
    of_machine: list[changes.Change | operators.Shift] = field(default_factory=list)
    """How a release fares here, beside its own published results."""
    unchecked: list[Part] = field(default_factory=list)


def _between(old: T, new: T) -> Sequence[changes.Change | operators.Shift]:
    if isinstance(old, Sheet):
        return changes.between(old, new).changes
    return operators.between(old, new).shifts


def _replaced(found: T, names: Collection[str], by: T | None) -> T:
    """`found` with the results of `by` for these cases or operators, or none if `by` is None."""
    if isinstance(found, Sheet):
        cases = {name: each for name, each in found.cases.items() if name not in names}
        cells = [cell for cell in found.cells if cell.case in cases] + (by.cells if by else [])
        return results.assemble(found, found.environment, cases | (by.cases if by else {}), cells)
    kept = {name: each for name, each in found.operators.items() if name not in names}
    return found.having(kept | (by.operators if by else {}))


def confirmed(
    sides: Sequence[Side], found: Sequence[T], measure: Callable[[Side, Collection[str]], T]
) -> Confirmed[T]:
    """What differs between sides from two machines is measured again here, for the foreign side."""
    machines = {
        each.environment and (each.environment.gpu, each.environment.processor) for each in found
    }
    result = Confirmed(list(found))
    if len(machines) == 1 or sides[0].device != sides[1].device:
        return result
    names = sorted({change.case for change in _between(found[0], found[1])})
    for n, (side, stored) in enumerate(zip(sides, found, strict=True)):
        if not names or (side.device == "cpu" and processor.is_this(stored.environment)):
            continue
        try:
            here = measure(side, names)
        except GradmatrixError as error:
            what = (
                f"Whether {', '.join(names)} changed. The two sides differ there, but were "
                f"measured on different machines, and this one could not repeat it: {error}"
            )
            without = [_replaced(each, names, None) for each in found]
            return Confirmed(without, unchecked=[Part(what)])
        result.sides[n] = _replaced(stored, names, here)
        result.of_machine.extend(_between(stored, here))
    return result
