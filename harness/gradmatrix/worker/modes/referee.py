"""Judging a probe in some mode by the same call in eager mode.

A difference is held against the mode only if float64 sides with the eager call.
"""

from __future__ import annotations

import re

import numpy
import torch

from gradmatrix.worker.modes.table import Mode
from gradmatrix.worker.probes import accelerated, agreement, derivatives, differences, oracles
from gradmatrix.worker.probes.probe import FAILURES, NAMES, Outcome, Probe, Result, Trial
from gradmatrix.worker.probes.referee import HALF
from gradmatrix.worker.probes.subject import (
    CallError,
    Numbers,
    Subject,
    finite,
    function_of,
    is_random,
    joined,
    largest,
    numbers,
)

_DECLINED = r"NotImplementedError|not (yet )?(implemented|supported)"
_STAGES = {"dynamo": "eager", "aot-autograd": "aot_eager"}
"""The stages of the compiler before inductor, each with the backend that ends after it."""


def _raised(mode: Mode, result: Result) -> Result:
    """The eager call runs, so an error of the call itself is the mode's too."""
    said = " ".join(result.detail.partition("Set TORCH")[0].split())
    said = re.sub(r"kernel\w*, \S+, ", "", said)
    declines = re.search("|".join(filter(None, [_DECLINED, mode.declines])), said)
    declined = result.outcome is Outcome.DECLINED or declines
    return Result(Outcome.DECLINED if declined else Outcome.RAISES, said)


def _gradients(exact: Probe, seed: int = 0, step: float = 0.0) -> Numbers:
    """The call's gradients. `seed` seeds its draws or, given a `step`, the direction to move in."""
    subject = Subject.of(exact)
    xs = derivatives.moved(subject.xs, subject.directions(400 + 20 * seed), step)
    ys = function_of(exact, 0 if step else seed)(*xs)
    return joined(derivatives.reverse(ys, xs, derivatives.incoming(ys)))


def _is_random(exact: Probe) -> bool:
    """Dropout of zeros shows its mask only in its gradient."""
    return is_random(exact) or _gradients(exact).tobytes() != _gradients(exact, 1).tobytes()


def _is_smooth(exact: Probe) -> bool:
    """Among several ties, finite differences in one direction may agree by chance."""
    if oracles.judge(Trial(exact)).outcome is not Outcome.OK:
        return False
    here = _gradients(exact)
    near = (_gradients(exact, seed, step) for seed in range(3) for step in (1e-9, -1e-9))
    return all(largest(each - here) <= 1e-3 * (1 + largest(here)) for each in near)


def _slope_with_ties_kept(probe: Probe, exact: Probe) -> str:
    """At a kink, all valid gradients have one slope where ties stay tied and zeros stay zero."""
    subject = Subject.of(exact)
    if largest(joined(subject.xs)) > agreement.FAR:
        return ""
    us = derivatives.keeping_ties(subject.xs)
    got, expected = agreement.answer(probe), agreement.answer(exact)
    names = [(f"the gradient of {name}", numbers(u)) for name, u in zip(NAMES, us) if u is not None]
    one, other = (sum(answer[name] @ u for name, u in names) for answer in (got, expected))
    if not abs(one - other) > 1e-4 + 0.01 * sum(abs(expected[n]) @ abs(u) for n, u in names):
        return ""

    def along(t: torch.Tensor) -> list[torch.Tensor]:
        return subject.f(*(x if u is None else x + t * u for x, u in zip(subject.xs, us)))

    start = torch.zeros((), dtype=torch.float64, requires_grad=True)
    smooth = differences.judge(Subject(along, [start])).outcome is Outcome.OK
    said = f"with ties and zeros kept, the slope is {one:.4g} where {other:.4g} is expected"
    return said if smooth else ""


def _settled(result: Result, probe: Probe, plain: Probe, exact: Probe) -> Result:
    """The mode's answer is not plainly the eager one. `plain` is in the mode's precision."""
    undecided, eager = Result(Outcome.UNDECIDED), oracles.judge(Trial(plain, exact))
    if eager.outcome is Outcome.WRONG or _is_random(exact):
        return undecided
    in_half = agreement.epsilon(probe) > HALF
    if result.outcome is Outcome.WRONG and (in_half or eager[:2] == (Outcome.OK, "")):
        if result.detail.startswith("output"):
            return result
        if _is_smooth(exact):
            return result
        # At a kink another finite gradient may be as valid, but never a NaN.
        if not (in_half or finite(numpy.concatenate([*agreement.answer(probe).values()]))):
            return result
    said = "" if in_half or eager.outcome is not Outcome.OK else _slope_with_ties_kept(probe, exact)
    return Result(Outcome.WRONG, said) if said else undecided


def judge(mode: Mode, trial: Trial, device: str) -> Result:
    assert trial.reference is not None
    plain = trial.probe._replace(call=trial.reference.call)
    exact = plain.through("widened")
    # An input that the CPU refuses may trip an assertion in a GPU's kernel, which ends the process.
    if device != "cpu" and oracles.refusal(exact):
        return Result(Outcome.ABSENT)
    there, in_half = accelerated.on(trial, device), trial.reference != plain
    if in_half:
        there = Trial(there.probe, exact)
    result = oracles.judge(there)
    if result.outcome in (Outcome.WRONG, Outcome.UNDECIDED):
        try:
            return _settled(result, there.probe, accelerated.on(Trial(plain), device).probe, exact)
        except (CallError, RuntimeError):
            # The referee has no float64 kernel, or its step has left the call's domain.
            return Result(Outcome.UNDECIDED)
    if result.outcome is Outcome.ABSENT and in_half:
        # Many calls take no half precision, or no mixture of dtypes, in any mode.
        return Result(Outcome.ABSENT)
    if result.outcome is Outcome.OK or not result.detail:
        return Result(result.outcome)
    return _raised(mode, result)


def at_stage(trial: Trial, stage: str) -> Trial:
    """The same compiled trial, without the stages that follow this one."""
    backend = f", backend={_STAGES.get(stage, 'inductor')!r}, dynamic="
    return trial._replace(
        probe=trial.probe._replace(call=trial.probe.call.replace(", dynamic=", backend))
    )


def stage_of(mode: Mode, trial: Trial, device: str) -> str:
    """The first stage of the compiler after which this trial fails."""
    failing = (s for s in _STAGES if judge(mode, at_stage(trial, s), device).outcome in FAILURES)
    return next(failing, "inductor")
