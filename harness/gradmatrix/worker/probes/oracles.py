"""Running one trial in this process, and saying what became of it."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import lru_cache

import torch

from gradmatrix.worker.probes import agreement, derivatives, differences, subject
from gradmatrix.worker.probes.probe import DERIVATIVES, Outcome, Probe, Result, Trial

_DECLINED = re.compile(
    r"not (yet |currently )?(been )?(implemented|supported|differentiable|well.defined)"
    r"|(does not|doesn't|do not|don't) (currently |yet )?support|only support|[Uu]nsupported"
    r"|NotImplementedError|differentiate twice|ill-defined|During a grad \(vjp, jvp"
    r"|in order to use an autograd\.Function|must implement the jvp"
)
_NO_SUCH_OPTIMIZER = re.compile(
    r"^TypeError: .*keyword argument|^AttributeError: module|requires all the params to be"
)


@lru_cache(None)
def offered(derivative: str) -> bool:
    """Whether this release has that way of differentiating at all."""
    mode, turns = DERIVATIVES.get(derivative, ("reverse", ()))
    if not mode.endswith("forward") and "tangent_of" not in turns:
        return True
    with suppress(Exception):
        x = torch.ones(1)
        forward = derivatives.func_forward if mode == "func_forward" else derivatives.forward
        return bool(forward(lambda t: [t.sin()], [x], [x])[0].item())
    return False


def refusal(probe: Probe) -> Result | None:
    """Why the call itself does not run. None if it does."""
    try:
        subject.function_of(probe)(*subject.inputs_of(probe))
    except Exception as error:
        return Result(Outcome.ABSENT, subject.text_of(error))
    return None


def _raised(probe: Probe, error: Exception) -> Result:
    in_call, text = isinstance(error, subject.CallError), subject.text_of(error)
    if probe.derivative == "value":
        absent = bool(_NO_SUCH_OPTIMIZER.search(text))
    else:
        # A call that raises under forward mode may run without it.
        absent = (in_call and probe.derivative == "reverse") or bool(refusal(probe))
    if absent:
        return Result(Outcome.ABSENT, text)
    return Result(Outcome.DECLINED if _DECLINED.search(text) else Outcome.RAISES, text)


def attempt(probe: Probe) -> Result:
    """Take the derivative with nothing to hold it to, which shows only whether that raises."""
    try:
        ran = offered(probe.derivative) and agreement.answer(probe)
    except Exception as error:
        return _raised(probe, error)
    return Result(Outcome.UNDECIDED if ran else Outcome.ABSENT)


def judge_linear(probe: Probe, exact: Probe) -> Result:
    try:
        own, model = map(subject.Subject.of, (probe, exact))
        return differences.judge_linear(own, model, agreement.epsilon(probe))
    except Exception as error:
        return _raised(probe, error)


def judge(trial: Trial) -> Result:
    probe, reference = trial
    if not offered(probe.derivative):
        return Result(Outcome.ABSENT)
    try:
        if reference:
            return agreement.judge(probe, reference)
        return differences.judge(subject.Subject.of(probe), probe.derivative == "reverse")
    except Exception as error:
        return _raised(probe, error)
