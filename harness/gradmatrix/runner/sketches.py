"""Measuring between tensors that `worker/script/sketch.py` has folded to a few numbers."""

from __future__ import annotations

import math
import operator
from array import array

import msgspec


class Sketch(msgspec.Struct, frozen=True):
    """A tensor folded to a few numbers, from which its distance to another can be estimated."""

    size: int
    norm: float
    broken: int
    """0 if every value is finite. Otherwise a checksum of where they are not."""
    sums: bytes


def distance(one: Sketch | None, other: Sketch | None) -> float:
    """An absent gradient counts as zero. Infinite if they are not finite in the same places."""
    if one is None or other is None:
        present = one or other
        return 0.0 if present is None else math.inf if present.broken else present.norm
    if (one.size, one.broken) != (other.size, other.broken):
        return math.inf
    return math.dist(array("d", one.sums), array("d", other.sums))


def factor(one: Sketch | None, other: Sketch | None) -> float | None:
    """The number by which the first must be multiplied to give the second, if there is one."""
    if not (one and other and one.norm and other.norm) or not math.isfinite(distance(one, other)):
        return None
    ones, others = array("d", one.sums), array("d", other.sums)
    found = math.copysign(other.norm / one.norm, sum(map(operator.mul, ones, others)))
    rest = math.dist([found * each for each in ones], others)
    return found if rest < min(0.02 * other.norm, 0.02 * distance(one, other)) else None


def norm(*sketches: Sketch | None) -> float:
    return max((sketch.norm for sketch in sketches if sketch), default=0.0)


def ratio(difference: float, size: float) -> float:
    return difference / size if size else math.inf if difference else 0.0


def relative_distance(one: Sketch | None, other: Sketch | None, floor: float = 0.0) -> float:
    """Their distance as a share of the larger norm, which counts as at least `floor`."""
    return ratio(distance(one, other), max(norm(one, other), floor))
