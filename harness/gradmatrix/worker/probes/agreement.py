"""The oracle of agreement: a probe against its twin in float64, or in the plain layout or loop."""

from __future__ import annotations

from functools import lru_cache
from typing import Dict

import numpy
import torch

from gradmatrix.worker.probes import derivatives, differences
from gradmatrix.worker.probes.probe import NAMES, Outcome, Probe, Result
from gradmatrix.worker.probes.referee import AGAINST_TWIN, ByPrecision, epsilon_of
from gradmatrix.worker.probes.subject import (
    Numbers,
    Subject,
    changes,
    finite,
    inputs_of,
    is_random,
    largest,
    numbers,
)
from gradmatrix.worker.probes.tensors import uniform

Answer = Dict[str, Numbers]
_OUTPUT = "output"
_NUDGES = 6
FAR = 30
"""With larger inputs, rounding alone may break a tie, overflow or absorb a term."""
_TOO_LARGE = ByPrecision(1e306, 3e36, 655, 3e36)
"""Above a hundredth of its largest number, a dtype may overflow on the way to an answer."""


class _WrongDtypeError(Exception):
    pass


def _nudged(t: torch.Tensor, by: float, seed: int) -> torch.Tensor:
    if not (by and (t.is_floating_point() or t.is_complex())):
        return t
    factor = 1 + uniform(t.shape, -by, by, seed)
    return (t.detach() * factor.to(t.dtype).to(t.device)).requires_grad_(t.requires_grad)


def _is_strided(t: torch.Tensor) -> bool:
    return not t.is_contiguous() or t.is_complex()


def answer(probe: Probe, nudge: float = 0, seed: int = 0) -> Answer:
    """Empty where the probe would only repeat its twin."""
    if not probe.threads:
        return _computed(probe, nudge, seed)
    before = torch.get_num_threads()
    torch.set_num_threads(probe.threads)
    try:
        return _computed(probe, nudge, seed)
    finally:
        torch.set_num_threads(before)


def _computed(probe: Probe, nudge: float, seed: int) -> Answer:
    subject = Subject.of(probe)
    xs = [_nudged(x, nudge, seed + n) for n, x in enumerate(subject.xs)]
    ys = subject.f(*xs)
    if probe.derivative == "value":
        return {f"result {n}": numbers(y) for n, y in enumerate(ys)}
    if probe.incoming and not (changes(probe.incoming, ys) or any(map(_is_strided, xs))):
        return {}
    found = {f"{_OUTPUT} {n}": numbers(y) for n, y in enumerate(ys)}
    if subject.forward:
        for n, t in enumerate(subject.forward(subject.f, xs, subject.directions())):
            if t.dtype != ys[n].dtype:
                raise _WrongDtypeError(f"the tangent is {t.dtype}, and the output {ys[n].dtype}")
            found[f"the tangent of output {n}"] = numbers(t)
        return found
    vs = [_nudged(v, nudge, seed + 20) for v in subject.incoming(ys)]
    names = (f"the gradient of {name}" for name, x in zip(NAMES, xs) if x.requires_grad)
    gradients = derivatives.reverse(ys, xs, vs, subject.graphed)
    return {**found, **dict(zip(names, map(numbers, gradients)))}


@lru_cache(8)
def _reference(probe: Probe) -> tuple[Answer, dict[str, float]] | None:
    try:
        found = answer(probe)
    except Exception:
        return None
    return found, {name: largest(array) for name, array in found.items()}


@lru_cache(8)
def _movement(probe: Probe, by: float) -> dict[str, float]:
    """How far each answer moves when the inputs are disturbed as rounding would disturb them."""
    still = answer(probe)
    try:
        moved = [answer(probe, by, 500 + 30 * k) for k in range(_NUDGES)]
        return {n: largest(numpy.array([each[n] - still[n] for each in moved])) for n in still}
    except Exception:
        return dict.fromkeys(still, numpy.inf)


@lru_cache(8)
def epsilon(probe: Probe) -> float:
    return max(epsilon_of(x.dtype) for x in inputs_of(probe))


def is_same(probe: Probe, reference: Probe) -> bool:
    """Whether they agree, even in values that are not finite, on which `judge` does not decide."""
    got, expected = answer(probe), answer(reference)
    share, floor = AGAINST_TWIN.share(epsilon(probe)), AGAINST_TWIN.floor(epsilon(probe))
    return got.keys() == expected.keys() and all(
        array.shape == expected[name].shape
        and numpy.allclose(array, expected[name], share, floor, equal_nan=True)
        for name, array in got.items()
    )


def judge(probe: Probe, reference: Probe) -> Result:
    known = _reference(reference)
    if not (known and known[0]):
        return Result(Outcome.ABSENT)
    expected, sizes = known
    try:
        got = answer(probe)
    except _WrongDtypeError as error:
        return Result(Outcome.WRONG, str(error))
    if not got:
        return Result(Outcome.ABSENT)
    if not all(size < _TOO_LARGE(epsilon(probe)) for size in sizes.values()):
        return Result(Outcome.UNDECIDED)
    # Where the true gradient is zero, what cancels in it is as large as the other gradients.
    scale = max([1.0, *(size for name, size in sizes.items() if not name.startswith(_OUTPUT))])
    gaps = {}
    for name, array in got.items():
        other = expected.get(name)
        gap = largest(array - other) if array.shape == numpy.shape(other) else numpy.nan
        if not gap <= AGAINST_TWIN.allowed(sizes.get(name, 0), epsilon(probe), scale):
            gaps[name] = gap if numpy.isfinite(gap) else numpy.inf
    mark = differences.fingerprint(list(got.values())) if probe.derivative == "value" else None
    if not gaps:
        return Result(Outcome.OK, fingerprint=mark)
    return _settle(probe, reference, got, expected, gaps)


def _is_singular(reference: Probe, name: str, got: Numbers, nudge: float) -> bool:
    """Whether an output is infinite where rounding alone decides its twin's value.

    The logarithm of a singular matrix's determinant is such an output.
    """
    if not (name.startswith(_OUTPUT) and numpy.isinf(got).any()):
        return False
    size = largest(answer(reference).get(name, got))
    return 1 < size < AGAINST_TWIN.margin * _movement(reference, nudge).get(name, 0)


def _settle(
    probe: Probe, reference: Probe, got: Answer, expected: Answer, gaps: dict[str, float]
) -> Result:
    """The answers differ. Is that more than rounding, chance or an overflow explains?"""
    coarser = epsilon(probe) != epsilon(reference)
    if coarser:
        outputs = [name for name in got if name.startswith(_OUTPUT)]
        if set(gaps) <= set(outputs):
            return Result(Outcome.OK, "only the output differs")
        far_out = max(largest(numbers(x)) for x in inputs_of(probe)) > FAR
        # Far out, the forward pass may overflow or absorb a term. It is then another function.
        if far_out and any(name in gaps for name in outputs):
            gaps = {}
        # Where the gradient is exactly zero, a finite answer is all rounding.
        zero = [n for n, gap in gaps.items() if finite(gap) and largest(expected[n]) < 1e-7]
        gaps = {name: gap for name, gap in gaps.items() if name not in (*outputs, *zero)}
    if is_random(reference):
        return Result(Outcome.UNDECIDED)
    nudge = AGAINST_TWIN.nudge(epsilon(probe))
    if any(_is_singular(reference, name, got[name], nudge) for name in gaps):
        return Result(Outcome.UNDECIDED)
    for name, gap in gaps.items():
        if got[name].shape != numpy.shape(expected.get(name)):
            return Result(Outcome.WRONG, f"{name} has another shape or kind of number")
        if not AGAINST_TWIN.is_noise(gap, _movement(reference, nudge)[name]):
            excess = abs(got[name] - expected[name])
            worst = numpy.where(numpy.isfinite(excess), excess, numpy.inf).argmax()
            values = f"{got[name][worst]:.4g} where {expected[name][worst]:.4g} is expected"
            return Result(Outcome.WRONG, f"{name} holds {values}")
    if coarser and probe.derivative == "reverse":
        return differences.judge_linear(Subject.of(probe), Subject.of(reference), epsilon(probe))
    return Result(Outcome.UNDECIDED)
