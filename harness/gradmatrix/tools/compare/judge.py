"""From two recordings to a verdict. `different` needs equal inputs; `same` needs gradients."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from gradmatrix.runner.scripts import Ending
from gradmatrix.tools.compare import gaps
from gradmatrix.tools.compare.answer import Pass, Verdict
from gradmatrix.tools.compare.forward import Prelude, prelude
from gradmatrix.tools.compare.gaps import FLOAT32, FLOAT64, Difference, Group, Rule
from gradmatrix.tools.compare.recording import Recording

_COMPLETE = (Ending.STOPPED, Ending.FINISHED)
_ROUNDED_IN_FLOAT32 = 1e-5
_WEIGHTS_LIMIT = 1e-5


@dataclass(frozen=True)
class Pair:
    """The recordings of the two sides in one precision, with what is needed to judge them."""

    first: Recording
    second: Recording
    labels: tuple[str, str]
    double: bool
    agreed_in_float64: bool
    one_script: bool
    """The sides differ in their environment. Otherwise, the user's edit may change the inputs."""

    @property
    def sides(self) -> list[tuple[str, Recording]]:
        return list(zip(self.labels, (self.first, self.second), strict=True))

    @property
    def complete(self) -> bool:
        return all(side.outcome.ending in _COMPLETE for _, side in self.sides)


def _without_gradients(pair: Pair) -> str:
    idle = [label for label, side in pair.sides if not side.steps]
    where = "" if len(idle) == 2 else f" ({idle[0]})"
    return (
        f"The script{where} computed no gradient. Check its arguments. Training in a child "
        "process, or by torch.func with no optimizer, is not seen."
    )


def _other_model(pair: Pair) -> str:
    for (label, side), (_, other) in (pair.sides, pair.sides[::-1]):
        known = set(other.report.known) | set(other.stepped(1))
        for key, tensor in side.stepped(1).items():
            if key not in known and tensor.gradient and tensor.gradient.norm:
                return (
                    f"The models differ: only {label} has {tensor.name}, of shape {tensor.shape}, "
                    "so the weights cannot be made equal."
                )
    return ""


def _unequal(pair: Pair, before: Prelude, group: Group) -> str:
    """Why the difference may come from the inputs. If the forward pass agreed, they were equal."""
    if before.forward.differed is False:
        return ""
    if before.unequal_draws or (pair.one_script and before.one_sided_draws):
        draws = before.unequal_draws or before.one_sided_draws
        return f"The runs do not make the same random draws ({draws})."
    if not pair.one_script:
        return ""
    if before.stray:
        return (
            f"torch drew random numbers by itself, {before.stray}, and those cannot be made equal. "
            "RReLU, gamma and Poisson samples, and dropout in compiled or scripted code do that. "
            "Turn it off for the comparison."
        )
    if pair.second.report.unmatched_batches:
        return (
            "A DataLoader's batches could not be replayed in the other environment. "
            "Let it give tensors, arrays, numbers and strings."
        )
    if before.unequal_input:
        return (
            f"The inputs differ: {before.unequal_input}. Look for data that depends on the clock, "
            "the order of a set, or another library's version."
        )
    for gap in group.gaps:
        if gap.weights_error > _WEIGHTS_LIMIT and group.step == 1:
            return f"The first weights could not be made equal: {gap.name} differs."
    return ""


def _agreement(pair: Pair, found: Sequence[Group], rule: Rule, base: Pass) -> Pass:
    if not pair.complete:
        return replace(base, reason="A run did not take all its steps.")
    if not (pair.first.steps and pair.second.steps):
        return replace(base, reason=_without_gradients(pair))
    if pair.first.steps != pair.second.steps:
        counts = " and ".join(f"{label} took {side.steps}" for label, side in pair.sides)
        return replace(base, reason=f"The steps in common agree, but {counts}.")
    for (label, side), (_, other) in (pair.sides, pair.sides[::-1]):
        if name := gaps.unmatched(side, other):
            reason = f"The steps in common agree, but {label} steps {name} more often."
            return replace(base, reason=reason)
    if not any(group.informative for group in found):
        reason = "Every gradient is zero, absent or not finite on both sides, which shows nothing."
        return replace(base, reason=reason)
    return replace(base, verdict=Verdict.SAME, largest=gaps.largest(found, rule), limit=rule.limit)


def _within_noise(suspect: Difference, noise: Sequence[Group], rule: Rule, base: Pass) -> Pass:
    own = max((group.worst for group in noise), default=0.0)
    if rule is not FLOAT64 and base.steps < gaps.FEWEST_STEPS:
        advice = f"Rounding cannot be ruled out in fewer than {gaps.FEWEST_STEPS} steps."
    elif rule is FLOAT64:
        advice = (
            "The script depends on the clock, a random source or the order of a set, "
            "or is unstable under rounding."
        )
    else:
        advice = f"In {rule.precision}, that cannot be told from rounding."
    reason = (
        f"The gradients differ by up to {suspect.group.worst:.1e}, and a repeat of the first run "
        f"differs from it by up to {own:.1e}. {advice}"
    )
    return replace(base, reason=reason, noisy=True)


def judge(pair: Pair, control: Callable[[float], Recording]) -> Pass:
    """`control` repeats the first run with that much jitter. It is called only to confirm."""
    first, second = pair.first, pair.second
    found = list(gaps.groups(first, second, pair.complete))
    rule = gaps.rule_for(first.report.dtypes + second.report.dtypes, pair.double)
    if rule is FLOAT32 and pair.agreed_in_float64:
        rule = gaps.AFTER_FLOAT64
    suspect = gaps.first_difference(found, rule)
    if suspect and rule is FLOAT64:
        forward = prelude(first, second, suspect.group, rule.forward_limit).forward
        if forward.differed and forward.error < _ROUNDED_IN_FLOAT32:
            rule, suspect = FLOAT32, gaps.first_difference(found, FLOAT32)
    narrowed = pair.double and rule is not FLOAT64
    base = Pass(
        Verdict.NOT_COMPARABLE,
        f"float64 with parts in {rule.precision}" if narrowed else rule.precision,
        steps=min(first.steps, second.steps),
        tensors=len({gap.name for group in found for gap in group.gaps}),
        errors=(first.outcome.error, second.outcome.error),
        with_updates=rule is FLOAT64,
    )
    if first.steps and second.steps and pair.complete and (reason := _other_model(pair)):
        return replace(base, reason=reason)
    if not suspect:
        return _agreement(pair, found, rule, base)
    before = prelude(first, second, suspect.group, rule.forward_limit)
    if reason := _unequal(pair, before, suspect.group):
        return replace(base, reason=reason)
    noise = list(gaps.groups(first, control(rule.jitter), whole=False))
    if not any(group.step >= suspect.group.step for group in noise):
        reason = "The gradients differ, but a repeat of the first run did not get as far."
        return replace(base, reason=reason)
    difference = gaps.first_difference(found, rule, noise)
    if not difference:
        return _within_noise(suspect, noise, rule, base)
    before = prelude(first, second, difference.group, rule.forward_limit)
    if reason := _unequal(pair, before, difference.group):
        return replace(base, reason=reason)
    return replace(
        base,
        verdict=Verdict.DIFFERENT,
        limit=rule.limit,
        difference=difference,
        forward=before.forward,
    )
