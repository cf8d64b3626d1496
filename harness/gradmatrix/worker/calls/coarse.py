"""Finite differences in any precision, for a custom Function on which float64 cannot decide.

No step is known to be small enough for the function and large enough for its rounding, so a ladder
of steps is tried. An answer counts only if neighbouring steps agree on it.
"""

from __future__ import annotations

import functools
from typing import Any, Iterator, NamedTuple

import numpy as np
import torch

from gradmatrix.worker.probes import derivatives, referee
from gradmatrix.worker.probes.probe import Outcome, Result
from gradmatrix.worker.probes.subject import Subject, joined, numbers

_TOLERANCE, _IN_HALF_PRECISION = 0.005, 0.03
_MARGIN = 4
"""A gap is wrong only at this many times the doubt about it."""
_FINEST = 22
"""The smallest step is this power of one half, as a share of each value."""


class _Reading(NamedTuple):
    """Finite differences at one step size. The last three fields are relative to the change."""

    claimed: float
    seen: float
    gap: float
    bend: float
    rounding: float


def epsilon_of(tensors: Any) -> float:
    return max((referee.epsilon_of(t.dtype) for t in derivatives.floats(list(tensors))), default=0)


def is_symmetric(x: torch.Tensor) -> bool:
    if x.dim() < 2 or not x.shape[-1] == x.shape[-2] > 1 or not x.is_floating_point():
        return False
    values = x.detach().cpu().double()
    return bool((values != 0).any()) and torch.allclose(
        values, values.transpose(-1, -2), 1e-3, 1e-6 * values.abs().max().item()
    )


def shifted(x: torch.Tensor, shares: Any) -> torch.Tensor:
    """`x` with each element moved by a share of its own size, so it keeps its sign and domain."""
    values = x.detach().cpu().double()
    move = torch.from_numpy(np.asarray(shares, np.float64).reshape(x.shape))
    move = (move + move.transpose(-1, -2)) / 2 if is_symmetric(x) else move
    size = values.abs() if bool((values != 0).any()) else torch.ones_like(values)
    moved = torch.where(size < np.inf, values + size * move, values).to(x.dtype)
    return torch.empty_like(x.detach()).copy_(moved).requires_grad_()


class _Point:
    """A function at one point, with the gradient that torch gives there."""

    def __init__(self, subject: Subject) -> None:
        self.f, self.xs = subject.f, list(subject.xs)
        ys = self.f(*self.xs)
        self.y, self.v, self.epsilon = joined(ys), joined(subject.incoming(ys)), epsilon_of(ys)
        wanted = (n for n, x in enumerate(self.xs) if x.requires_grad)
        self.gradients = dict(zip(wanted, map(numbers, subject.derivative(ys))))

    def read(self, n: int, direction: Any, power: int) -> _Reading:
        ends = [shifted(self.xs[n], direction * sign * 2.0**-power) for sign in (1, -1)]
        try:
            up, down = (joined(self.f(*self.xs[:n], end, *self.xs[n + 1 :])) for end in ends)
        except Exception:  # The step has left the function's domain, so this reading has no value.
            up = down = self.y * np.nan
        # The inputs were rounded, so the move that counts is the one that was really made.
        g, move = self.gradients[n], np.nan_to_num(numbers(ends[0]) - numbers(ends[1]))
        skew = np.nan_to_num(numbers(ends[0]) + numbers(ends[1]) - 2 * numbers(self.xs[n]))
        live = np.isfinite(self.y)
        v, y, up, down = self.v[live], self.y[live], up[live], down[live]
        claimed, seen = g @ move, v @ (up - down)
        size = max(abs(claimed), abs(seen), np.linalg.norm(g * move)) or 1.0
        bend = v @ (up + down - 2 * y) - g @ skew
        rounding = self.epsilon * np.linalg.norm(v * y * (up != down)) / 2
        gap = claimed - seen if move.any() else np.nan
        return _Reading(claimed, seen, gap / size, bend / size, rounding / size)


def _doubt(fine: _Reading, middle: _Reading, wide: _Reading) -> float:
    """A smooth function's bend doubles with the step. At a kink it stays."""
    gaps = (fine.gap, middle.gap, wide.gap)
    kink = min(abs(middle.bend), abs(2 * middle.bend - wide.bend))
    return float(np.nan_to_num(np.ptp(gaps) + kink + middle.rounding, nan=np.inf))


def _along(point: _Point, n: int, direction: Any, tolerance: float) -> tuple[Outcome, _Reading]:
    read = functools.lru_cache(maxsize=None)(functools.partial(point.read, n, direction))
    epsilon = max(point.epsilon, epsilon_of([point.xs[n]]))
    digits = min(-np.log2(epsilon), _FINEST + 1)
    judged = []
    for power in sorted(range(2, int(digits)), key=lambda each: abs(each - digits / 2.5)):
        middle, doubt = read(power), _doubt(read(power + 1), read(power), read(power - 1))
        if abs(middle.gap) + doubt <= tolerance:
            return Outcome.OK, middle
        # Below the function's own rounding, nothing moves at all.
        judged.append((not middle.seen, doubt, middle))
    _, doubt, best = min(judged, key=lambda each: each[:2])
    if abs(best.gap) > tolerance + _MARGIN * doubt:
        return Outcome.WRONG, best
    return Outcome.OK if abs(best.gap) + doubt <= 3 * tolerance else Outcome.UNDECIDED, best


def _directions(point: _Point, n: int) -> Iterator[tuple[Any, Any]]:
    """Pairs of directions: along the gradient nothing cancels, across it a missing term shows."""
    draw, g = np.random.RandomState(n), point.gradients[n]
    for signs in (np.where(g < 0, -1.0, 1.0), *draw.choice([-1.0, 1.0], (3, g.size))):
        yield signs * draw.uniform(0.5, 1, g.size), signs * draw.uniform(0.5, 1, g.size)


def _at(subject: Subject) -> Result:
    point, outcome = _Point(subject), Outcome.OK
    coarse = max(point.epsilon, epsilon_of(point.xs)) > referee.HALF
    tolerance = _IN_HALF_PRECISION if coarse else _TOLERANCE
    for n in (n for n, g in point.gradients.items() if g.size):
        seen = []
        for direction, another in _directions(point, n):
            found, reading = _along(point, n, direction, tolerance)
            if found is Outcome.WRONG and _along(point, n, another, tolerance)[0] is found:
                detail = (
                    f"when its tensor {n + 1} moves a little, the result changes by "
                    f"{reading.seen:.3g}, and the gradient says {reading.claimed:.3g}"
                )
                return Result(found, detail, n)
            seen.append(found is Outcome.OK)
        outcome = outcome if any(seen) else Outcome.UNDECIDED
    return Result(outcome if point.gradients and point.y.size else Outcome.UNDECIDED)


def judge(subject: Subject) -> Result:
    """Judge at the script's own values, then a little beside them in case those are on a kink."""
    if subject.forward or any(x.is_complex() or x.layout != torch.strided for x in subject.xs):
        return Result(Outcome.UNDECIDED)
    result = _at(subject)
    if result.outcome is Outcome.UNDECIDED:
        draw = np.random.RandomState(0)
        xs = [
            shifted(x, draw.uniform(-0.1, 0.1, x.shape)) if x.requires_grad else x
            for x in subject.xs
        ]
        result = _at(subject._replace(xs=xs))
    return result
