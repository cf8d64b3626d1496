"""Judging a trial on an accelerator, by the same call on the CPU in float64.

A difference is held against the device only if the CPU's answer is shown to be right. Where that
cannot be shown, as at a tie or for a random call, the device is judged against itself.
"""

from __future__ import annotations

from gradmatrix.worker import devices
from gradmatrix.worker.probes import agreement, oracles
from gradmatrix.worker.probes.probe import Judged, Outcome, Probe, Trial, placed

_OF_DEVICE = (Outcome.RAISES, Outcome.DECLINED)


def _judged(trial: Trial) -> Judged:
    return Judged(trial, oracles.judge(trial))


def _fitted(probe: Probe, device: str) -> Probe:
    """Still on the CPU, but in dtypes that the device has."""
    return probe if devices.has_float64(device) else probe.through("narrowed")


def _needs_float64(trial: Trial) -> bool:
    """Whether it is judged by finite differences, or by a twin of a finer precision."""
    probe, twin = trial
    return twin is None or agreement.epsilon(twin) < agreement.epsilon(probe)


def on(trial: Trial, device: str) -> Trial:
    if device == "cpu":
        return trial
    probe, twin = trial
    there = placed(_fitted(probe, device), device)
    return Trial(there, twin and placed(_fitted(twin, device), device))


def alone(trial: Trial, device: str) -> Judged:
    """Judge a trial on the device without comparing it with the CPU."""
    there = on(trial, device)
    if devices.has_float64(device) or not _needs_float64(trial):
        return _judged(there)
    result = oracles.attempt(there.probe)
    if result.outcome is Outcome.UNDECIDED and there.probe.derivative == "reverse":
        # With no float64, differences are exact only along an input in which the call is linear.
        result = oracles.judge_linear(there.probe, trial.probe.through("widened"))
    return Judged(there, result)


def _is_right(probe: Probe) -> bool:
    return probe.derivative == "value" or oracles.judge(Trial(probe)).outcome is Outcome.OK


def judge(trial: Trial, device: str) -> Judged:
    probe, twin = _fitted(trial.probe, device), trial.reference
    there, exact = placed(probe, device), _fitted(twin or probe, device).through("widened")
    if twin is None and devices.has_float64(device):
        exact = probe
    # An input that the CPU refuses may trip an assertion in a kernel, which ends the process.
    if refusal := oracles.refusal(exact):
        return Judged(trial, refusal)
    compared = _judged(Trial(there, exact))
    outcome, detail = compared.result[:2]
    if outcome in _OF_DEVICE or (outcome is Outcome.ABSENT and detail):
        return compared
    same = outcome is Outcome.OK and not (detail and twin and not _needs_float64(trial))
    if twin is None and outcome is Outcome.UNDECIDED:
        same = agreement.is_same(there, exact)
    if twin is None and same:
        # Both have one gradient, so finite differences may as well be taken on the CPU.
        shown = Trial(there) if devices.has_float64(device) else trial
        return Judged(shown, oracles.judge(trial))
    if same:
        return compared
    if outcome is Outcome.WRONG:
        if oracles.judge(Trial(probe, exact)).outcome is Outcome.WRONG:
            # The precision is to blame. That is a finding only for a check of precision.
            blamed = twin is not None and _needs_float64(trial)
        else:
            blamed = _is_right(exact)
        if blamed:
            return compared
    return alone(trial, device)
