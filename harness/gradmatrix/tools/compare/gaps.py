"""How far apart two recordings' gradients are, and which distances are more than rounding."""

from __future__ import annotations

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import msgspec

from gradmatrix.runner.sketches import distance, factor, norm, ratio, relative_distance
from gradmatrix.tools.compare.recording import Recording, Stepped

_FLOOR = 1e-3
"""A tensor's gradient counts as at least this share of its optimizer's whole gradient, since that
of a bias before BatchNorm is all rounding error."""
_GROSS = 0.1
"""A distance that counts in one tensor at one step. A ReLU that rounding flips gives less."""
_UPDATE_LIMIT = 1e-4
"""Some optimizers keep scalars in float32 whatever the parameters' dtype."""
FEWEST_STEPS = 3
"""The fewest steps over which a median means anything."""


@dataclass(frozen=True)
class Rule:
    """The limits that tell a real difference from rounding, in one precision."""

    precision: str
    limit: float
    """The most that a tensor may differ at a step in float64, or else an optimizer's median."""
    forward_limit: float
    jitter: float
    """How much the control run's weights are disturbed: several times the rounding error."""
    margin: float
    """How many times the control run's distance a real difference must be."""


FLOAT64 = Rule("float64", 1e-9, 1e-11, 1e-15, 100)
FLOAT32 = Rule("float32", 2e-5, 1e-4, 2e-6, 3)
AFTER_FLOAT64 = replace(FLOAT32, limit=1e-3)
"""Once float64 has agreed, only a fault of float32's own is left to find, and those are large."""
HALF = Rule("half precision", 5e-2, 5e-2, 4e-3, 3)


def rule_for(dtypes: Iterable[str], double: bool) -> Rule:
    """The narrowest dtype that gradients passed through decides."""
    seen = set(dtypes)
    if seen - {"float64", "complex128", "float32", "complex64"}:
        return HALF
    return FLOAT32 if seen & {"float32", "complex64"} or not (seen or double) else FLOAT64


@dataclass(frozen=True)
class Gap:
    """One tensor at one step."""

    name: str
    shape: tuple[int, ...]
    error: float
    update_error: float
    weights_error: float
    norms: tuple[float | None, float | None]
    finite: tuple[bool, bool]
    stepped: tuple[bool, bool] = (True, True)
    factors: tuple[float | None, float | None] = (None, None)
    """The multiple of the first side's gradient that the second's is: here, and after backward."""


@dataclass(frozen=True)
class Group:
    """The tensors that one optimizer stepped together."""

    step: int
    optimizer: str
    times: tuple[int, int]
    steps_done: int
    error: float
    gaps: tuple[Gap, ...]
    before_clipping: bool = False

    @property
    def informative(self) -> bool:
        """Two gradients that are both zero, or both NaN, agree without showing anything."""
        return any(any(gap.norms) and all(gap.finite) for gap in self.gaps)

    @property
    def worst(self) -> float:
        return max(gap.error for gap in self.gaps)


def _gap(one: Stepped, other: Stepped, whole: float, moved: float) -> Gap:
    """`whole` and `moved` are the norms of the optimizer's whole gradient and whole update."""
    old, new = one.gradient, other.gradient
    # An update is the difference of two weights, and so has their rounding error.
    floor = max(_FLOOR * moved, 1e-9 * norm(one.weights, other.weights))
    return Gap(
        other.name,
        tuple(other.shape),
        relative_distance(old, new, _FLOOR * whole),
        relative_distance(one.update, other.update, floor) if one.update and other.update else 0.0,
        relative_distance(one.weights, other.weights),
        (old.norm if old else None, new.norm if new else None),
        (not (old and old.broken), not (new and new.broken)),
        (one.time >= 0, other.time >= 0),
        (factor(old, new), factor(one.raw, other.raw)),
    )


def _group(step: int, pairs: Sequence[tuple[Stepped, Stepped]]) -> Group:
    apart = math.hypot(*(distance(one.gradient, other.gradient) for one, other in pairs))
    whole = math.hypot(*(norm(one.gradient, other.gradient) for one, other in pairs))
    moved = math.hypot(*(norm(one.update, other.update) for one, other in pairs))
    gaps = tuple(_gap(one, other, whole, moved) for one, other in pairs)
    first, second = pairs[0]
    optimizer, times = min(one.key for one, _ in pairs), (abs(first.time), abs(second.time))
    return Group(step, optimizer, times, first.steps_done, ratio(apart, whole), gaps)


def _left_out(stepped: Stepped) -> Stepped:
    """The same tensor on a side that never stepped it. A negative time marks that."""
    return msgspec.structs.replace(
        stepped, gradient=None, update=None, raw=None, clipped=False, time=-stepped.time - 1
    )


def _unclipped(stepped: Stepped) -> Stepped:
    return msgspec.structs.replace(stepped, gradient=stepped.raw, update=None)


def groups(first: Recording, second: Recording, whole: bool) -> Iterator[Group]:
    """`whole`: both ran to their end, so a tensor that one never stepped is not merely late."""
    for step in range(1, min(first.steps, second.steps) + 1):
        ones, others = first.stepped(step), second.stepped(step)
        if whole and step == 1:
            ones = {key: _left_out(other) for key, other in others.items()} | ones
            others = {key: _left_out(one) for key, one in ones.items()} | others
        together: dict[tuple[int, int], list[tuple[Stepped, Stepped]]] = defaultdict(list)
        for key, one in ones.items():
            if key in others:
                together[one.time, others[key].time].append((one, others[key]))
        for pairs in together.values():
            # Clipping can hide a difference, and can make one, so both moments are compared.
            if clipped := [pair for pair in pairs if all(each.clipped for each in pair)]:
                raw = _group(step, [(_unclipped(one), _unclipped(other)) for one, other in clipped])
                yield replace(raw, optimizer=f"{raw.optimizer}, unclipped", before_clipping=True)
            yield _group(step, pairs)


def unmatched(one: Recording, other: Recording) -> str:
    """The first tensor with a gradient that `one` steps more often than `other`, if any."""
    for step in range(1, one.steps + 1):
        others = other.stepped(step)
        for key, tensor in one.stepped(step).items():
            if key not in others and norm(tensor.gradient):
                return tensor.name
    return ""


@dataclass(frozen=True)
class Difference:
    """The tensors that differ between two runs at one step of one optimizer."""

    group: Group
    """The optimizer's step, with only the tensors that differ, worst first."""
    of: int
    in_update: bool = False
    """The gradients agree, but the optimizer did something else with them."""

    def factor(self, as_backward_left_them: bool = False) -> float | None:
        """If one number turns each of the first side's gradients into the second's."""
        found = [gap.factors[as_backward_left_them] or math.nan for gap in self.group.gaps]
        several = sum(math.prod(gap.shape) for gap in self.group.gaps) > 1
        alike = all(math.isclose(each, found[0], rel_tol=0.01) for each in found)
        return statistics.median(found) if several and alike and not self.in_update else None


def picked(group: Group, limit: float, in_update: bool = False) -> Iterator[Difference]:
    gaps = [replace(gap, error=gap.update_error) for gap in group.gaps] if in_update else group.gaps
    over = sorted((gap for gap in gaps if gap.error > limit), key=lambda gap: -gap.error)
    if over:
        yield Difference(replace(group, gaps=tuple(over)), len(group.gaps), in_update)


def _by_optimizer(found: Sequence[Group]) -> Iterable[list[Group]]:
    together = defaultdict(list)
    for group in found:
        together[group.optimizer].append(group)
    return together.values()


def largest(found: Sequence[Group], rule: Rule) -> float:
    """The largest of the distances that the rule holds to its limit."""
    if rule is FLOAT64:
        return max(group.worst for group in found)
    return max(statistics.median_low(group.error for group in own) for own in _by_optimizer(found))


def _candidates(found: Sequence[Group], rule: Rule, noise: Sequence[Group]) -> Iterator[Difference]:
    in_a_tensor = rule.margin * max((group.worst for group in noise), default=0.0)
    if rule is FLOAT64:
        updates = max((gap.update_error for group in noise for gap in group.gaps), default=0.0)
        for group in found:
            yield from picked(group, max(rule.limit, in_a_tensor))
            if group.worst <= rule.limit:
                yield from picked(group, max(_UPDATE_LIMIT, rule.margin * updates), True)
        return
    limit = max(rule.limit, rule.margin * max((group.error for group in noise), default=0.0))
    gross = max(_GROSS, 10 * rule.limit, in_a_tensor)
    for own in _by_optimizer(found):
        # Few steps are enough to doubt that the runs agree, but not to show that they differ.
        enough = len(own) >= FEWEST_STEPS or not noise
        steady = enough and statistics.median_low(group.error for group in own) > limit
        for group in own:
            yield from picked(group, limit if steady and group.error > limit else gross)


def first_difference(
    found: Sequence[Group], rule: Rule, noise: Sequence[Group] = ()
) -> Difference | None:
    """`noise` is the distance of the first run from a repeat of itself with jittered weights."""
    candidates = _candidates(found, rule, noise)
    return min(candidates, key=lambda each: each.group.times, default=None)
