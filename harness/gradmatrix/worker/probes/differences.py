"""The oracle of finite differences, with the rules that tell its artifacts from wrong answers."""

from __future__ import annotations

from enum import Enum
from functools import lru_cache
from typing import Iterator

import numpy

from gradmatrix.worker.probes import derivatives
from gradmatrix.worker.probes.derivatives import Directions
from gradmatrix.worker.probes.probe import NAMES, TIES, Outcome, Result
from gradmatrix.worker.probes.subject import Numbers, Subject, finite, joined, largest, numbers

STEP, TOLERANCE, FLOOR = 1e-6, 1e-5, 1e-6
_ROUNDING = 1e-14
"""What rounding leaves of a float64 result, relative to its size."""
_MARGIN = 10
"""A gap counts only if it is this many times the doubt about the differences themselves."""
_HUGE = 1e8


class _Shape(Enum):
    """What the function looks like along one direction, where it is not plainly smooth."""

    KINK = "the two sides have different slopes, or one side is outside the domain"
    JUMP = "it is not continuous, or too steep or too noisy to tell"


class Line:
    """A function at one point, and what torch claims of its slope in any direction."""

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self.ys = subject.f(*subject.xs)
        self.y = joined(self.ys)
        self.gradients: list[Numbers] = []
        self.v: Numbers = None
        if not subject.forward:
            self.v = joined(subject.incoming(self.ys))[None]
            self.gradients = list(map(numbers, subject.derivative(self.ys)))

    def claimed(self, us: Directions) -> Numbers:
        f, xs, forward = self.subject[:3]
        if forward:
            return joined(forward(f, xs, us))
        wanted = (u for x, u in zip(xs, us) if x.requires_grad)
        pairs = ((g, numbers(u)) for g, u in zip(self.gradients, wanted) if u is not None)
        return numpy.array([sum(g.dot(u) if len(g) == len(u) else numpy.nan for g, u in pairs)])

    def seen(self, slopes: Numbers) -> Numbers:
        """The outputs' slopes, in the form that `claimed` has."""
        return slopes if self.v is None else self.v.dot(slopes)

    def size(self, margins: Numbers) -> Numbers:
        """The most that these margins on the outputs' slopes can add up to in `seen`."""
        return margins if self.v is None else abs(self.v).dot(margins)

    def differences(self, us: Directions, step: float) -> tuple[Numbers, Numbers]:
        """The central slope of each output, and how far the two one-sided slopes lie apart."""
        f, xs = self.subject[:2]
        try:
            up, down = (joined(f(*derivatives.moved(xs, us, h))) for h in (step, -step))
            return (up - down) / (2 * step), (up + down - 2 * self.y) / step
        except Exception:
            return self.y * numpy.nan, self.y * numpy.nan


def _doubt(line: Line, us: Directions, slope: Numbers, linear: bool) -> Numbers:
    """How much the differences disagree with themselves: at other steps, and about a sum."""
    doubt = sum(abs(line.differences(us, STEP * k)[0] - slope) for k in (0.3, 7))
    for seed in (400, 420, 440, 460) if linear else ():
        # The median of three equal values has one slope in each direction, and no derivative.
        others = [None if u is None else w for u, w in zip(us, line.subject.directions(seed))]
        apart = [None if u is None else u - w for u, w in zip(us, others)]
        doubt += abs(sum(line.differences(each, STEP)[0] for each in (others, apart)) - slope)
    return doubt


def _along(line: Line, us: Directions, linear: bool = True) -> _Shape | str:
    """How torch is wrong in this direction. That is empty if it is right."""
    slope, bend = line.differences(us, STEP)
    noise, steep = abs(line.y) * (_ROUNDING / STEP), abs(slope)
    if not (abs(bend) - 0.02 * steep - noise <= 1e-4).all():
        return _Shape.JUMP if largest(numpy.nan_to_num(bend)) > 1e3 else _Shape.KINK
    got, expected = line.claimed(us), line.seen(slope)
    if got.shape != expected.shape:
        return f"the tangent has {got.size} numbers, and the output {expected.size}"
    allowed, gap = FLOOR + line.size(TOLERANCE * steep + noise), abs(got - expected)
    if (gap <= allowed).all():
        return ""
    gap[~numpy.isfinite(got)] = numpy.inf
    doubt = _doubt(line, us, slope, linear)
    if not (doubt <= 1e-4 + 1e-3 * steep + noise).all():
        return _Shape.KINK if largest(slope) < 1e3 else _Shape.JUMP
    excess = gap - allowed - _MARGIN * line.size(doubt + abs(bend))
    if not (excess > 0).any():
        return _Shape.JUMP
    worst = excess.argmax()
    return f"is {got[worst]:.4g}, and finite differences give {expected[worst]:.4g}"


def alone(us: Directions) -> Iterator[tuple[int, Directions]]:
    for n, u in enumerate(us):
        if u is not None:
            yield n, [u if k == n else None for k in range(len(us))]


@lru_cache(64)
def _weights(count: int) -> Numbers:
    return numpy.sin(numpy.arange(1, count + 1.0) ** 2 % 1009)


def fingerprint(arrays: list[Numbers]) -> float:
    """One number that moves if any element does. What is not finite counts as a fixed number."""
    array = numpy.concatenate([[], *arrays])
    array = numpy.where(abs(array) < _HUGE, array, 17.0)
    return float(array @ _weights(array.size))


def judge(subject: Subject, marked: bool = False) -> Result:
    """Judge a derivative by finite differences. `marked` adds the gradient's fingerprint."""
    line = Line(subject)
    if not line.ys:
        return Result(Outcome.ABSENT)
    us = subject.directions()
    together = _along(line, us)
    mark = fingerprint(line.gradients) if marked else None
    if not together:
        return Result(Outcome.OK, fingerprint=mark)
    tame = all(largest(gradient) < _HUGE for gradient in line.gradients)
    undecided = Outcome.UNDECIDED if tame else Outcome.NOT_FINITE
    if not finite(line.y):
        return Result(undecided, fingerprint=mark)
    # A function that has a kink in one input may be smooth in another.
    singly = list(alone(us))
    for n, one in singly:
        said = _along(line, one) if len(singly) > 1 else together
        if said and isinstance(said, str):
            return Result(Outcome.WRONG, f"the slope along {NAMES[n]} {said}", n, STEP, mark)
    if together is not _Shape.KINK:
        return Result(undecided)
    ties = derivatives.keeping_ties(subject.xs)
    said = _along(line, ties, linear=False)
    if said and isinstance(said, str) and finite(line.claimed(ties)):
        detail = f"with ties and zeros kept, the slope {said}"
        return Result(Outcome.WRONG, detail, TIES, STEP, mark, kink=True)
    return Result(undecided, fingerprint=mark, kink=True)


def judge_linear(subject: Subject, exact: Subject, epsilon: float) -> Result:
    """In any precision, a step of 1 is exact along an input in which the function is linear.

    `exact` is the same call in float64, and says which inputs those are.
    """
    line, model = Line(subject), Line(exact)
    for (n, us), (_, ws) in zip(alone(subject.directions()), alone(exact.directions())):
        (near, bend), (far, _) = model.differences(ws, 1), model.differences(ws, 3)
        if not largest(bend) + largest(near - far) <= 1e-9 * largest(model.y) + 1e-12:
            continue
        (slope, bend), (far, _) = line.differences(us, 1), line.differences(us, 3)
        doubt = abs(bend) + abs(slope - far) + epsilon * (abs(line.y) + largest(line.y))
        got, expected = line.claimed(us)[0], line.seen(slope)[0]
        if abs(got - expected) > 0.01 + line.size(0.01 * abs(slope) + _MARGIN * doubt)[0]:
            detail = (
                f"the call is linear in {NAMES[n]}, and changes by {expected:.4g} "
                f"where its gradient says {got:.4g}"
            )
            return Result(Outcome.WRONG, detail, n, 1.0)
    return Result(Outcome.UNDECIDED)
