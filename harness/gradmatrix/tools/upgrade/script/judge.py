"""What two releases' answers to one probe come to. Pure."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gradmatrix.results.changes import Group
from gradmatrix.runner.replays import Answer
from gradmatrix.runner.sketches import Sketch, distance, norm, ratio
from gradmatrix.verdict import Verdict
from gradmatrix.worker.calls.layout import Probe
from gradmatrix.worker.probes.referee import BETWEEN_RELEASES, is_residue

_FAILED = {"crash": Verdict.CRASHES, "timeout": Verdict.TIMEOUT}


@dataclass(frozen=True)
class Difference:
    """How the derivative of one call differs between the two sides."""

    group: Group
    verdicts: tuple[Verdict, Verdict]
    error: float | None = None
    """The distance between the two gradients, as a share of the larger. Infinite for NaN."""
    agree: str | None = None
    """The side that finite differences agree with: `old`, `new`, `both` or `neither`."""
    by_precision: bool = False
    """Whether the releases agree in float64, which then stands in for finite differences."""
    forward: bool = False
    """Whether the call's result differs too."""
    finite: tuple[bool, bool] = (True, True)
    message: str = ""
    absorbed: bool = False
    """Whether the calls that made its inputs discard all that differs."""


def least(epsilon: float) -> float:
    """The smallest share that is looked into: 2e-5 in float32, and 3% in bfloat16."""
    return max(1e-8, min(168 * epsilon, 0.03))


def apart(ones: Sequence[Sketch], others: Sequence[Sketch]) -> float:
    if len(ones) != len(others):
        return math.inf
    pairs = zip(ones, others, strict=True)
    return max((ratio(distance(a, b), norm(a, b)) for a, b in pairs), default=0.0)


def is_doubtful(old: Answer, new: Answer) -> bool:
    """Whether it needs a close replay."""
    done = old.stage == new.stage == "done"
    return done and apart(old.gradients, new.gradients) > least(old.epsilon)


def why_not(
    probe: Probe, answers: tuple[Answer, Answer], labels: Sequence[str], moved: bool
) -> str:
    """Why the sides cannot be compared, if so. `moved` if one is not on the script's device."""
    old, new = answers
    if "done" not in (old.stage, new.stage):
        return f"it fails on both sides when replayed ({new.error})"
    if old.stage in ("forward", "absent"):
        return f"it does not run on {labels[0]} ({old.error})"
    unknown = new.error.startswith(("TypeError", "AttributeError"))
    name = probe.operator.rpartition(".")[2]
    private = name.startswith("_") and not name.endswith("__")
    made_otherwise = probe.origin.internal and (unknown or private)
    if new.stage == "absent" or (new.stage == "forward" and (made_otherwise or moved)):
        return f"it does not run in this form on {labels[1]} ({new.error})"
    return ""


def _failure(old: Answer, new: Answer) -> Difference:
    failed = new if old.stage == "done" else old
    verdict = _FAILED.get(failed.stage, Verdict.RAISES)
    if failed is new:
        return Difference(Group.NOW_FAILS, (Verdict.OK, verdict), message=new.error)
    return Difference(Group.OTHER, (verdict, Verdict.OK), message=old.error)


def _noise(answer: Answer, n: int) -> float:
    if not len(answer.wide) == len(answer.nudged) == len(answer.gradients):
        return 0.0
    moved = distance(answer.wide[n], answer.nudged[n])
    return moved if math.isfinite(moved) else 0.0


def _in_float64(old: Answer, new: Answer, n: int) -> bool:
    """Whether this gradient differs there as well, where rounding is out of the question."""
    gap, size = distance(old.wide[n], new.wide[n]), norm(old.wide[n], new.wide[n])
    noise = min(_noise(old, n), _noise(new, n))
    return gap > max(
        least(old.epsilon) / 2 * size, BETWEEN_RELEASES.margin * noise * 1e-13 / old.epsilon
    )


def _is_absorbed(old: Answer, new: Answer, n: int) -> bool:
    if min(len(old.onward), len(new.onward)) <= n:
        return False
    # A recorded factor is rounded, so a gradient that cancels does so only to its precision.
    return apart(old.onward[n], new.onward[n]) < min(1e-6, max(old.epsilon, 1e-10))


def _off(old: Answer, new: Answer, n: int) -> tuple[bool, bool] | None:
    """Which side is much the further from float64. None if rounding explains the difference."""
    one, other = old.gradients[n], new.gradients[n]
    gap, noise = distance(one, other), max(_noise(old, n), _noise(new, n))
    exact, terms = norm(old.wide[n], new.wide[n]), norm(*old.wide, *new.wide)
    is_fault = BETWEEN_RELEASES.is_fault(gap, norm(one, other), old.epsilon, lambda: noise)
    if not is_fault or is_residue(gap, exact, terms, old.epsilon):
        return None
    a, b = distance(one, old.wide[n]), distance(other, new.wide[n])
    return a > 3 * b, b > 3 * a


def sided(wrong: tuple[bool, bool]) -> tuple[Group, tuple[Verdict, Verdict]]:
    if wrong[0] == wrong[1]:
        return Group.CONVENTION, (Verdict.OK, Verdict.DIFFERS)
    if wrong[1]:
        return Group.NOW_WRONG, (Verdict.OK, Verdict.SILENT_WRONG)
    return Group.WAS_WRONG, (Verdict.SILENT_WRONG, Verdict.OK)


def _agree(wrong: tuple[bool, bool], right: tuple[bool, bool]) -> str | None:
    if all(wrong) or all(right):
        return "neither" if all(wrong) else "both"
    return "old" if wrong[1] or right[0] else "new" if wrong[0] or right[1] else None


def judge(old: Answer, new: Answer) -> Difference | None:
    """How two comparable answers differ, if they do. Doubtful ones must be from a close replay."""
    if old.stage != new.stage:
        return _failure(old, new)
    if not is_doubtful(old, new):
        return None
    enough = 3 * least(old.epsilon)
    forward = apart(old.outputs, new.outputs) > enough
    wrong = (old.differences == "WRONG", new.differences == "WRONG")
    right = (old.differences == "OK", new.differences == "OK")
    finite = (not any(g.broken for g in old.gradients), not any(g.broken for g in new.gradients))
    count, by_precision = len(old.gradients), False
    chance = forward and (old.random or new.random)
    if chance or (forward and old.sizes and apart(old.sizes, new.sizes) <= enough):
        # The releases drew other numbers, or chose other signs for eigenvectors.
        lost = wrong if finite[0] == finite[1] else (not finite[0], not finite[1])
        if lost[0] == lost[1]:
            return None
        return Difference(*sided(lost), None, _agree(wrong, right), finite=finite)
    if not len(new.gradients) == len(old.wide) == len(new.wide) == count:
        # Without float64, nothing tells rounding from a change but its size.
        changed = [*range(count)] if apart(old.gradients, new.gradients) > max(0.01, enough) else []
        wrong = right = (False, False)
    elif not (changed := [n for n in range(count) if _in_float64(old, new, n)]):
        offs = {n: off for n in range(count) if (off := _off(old, new, n))}
        changed, by_precision = list(offs), True
        wrong = (any(off[0] for off in offs.values()), any(off[1] for off in offs.values()))
        if any(each.elsewhere and each.differences != "OK" for each in (old, new)):
            # At a tie, say, the CPU's choice is no more right than either of these.
            wrong = (False, False)
        if old.contradicted != new.contradicted:
            wrong = (old.contradicted, new.contradicted)
        right = (False, False)
    if not changed:
        return None
    error = max(apart(old.gradients[n : n + 1], new.gradients[n : n + 1]) for n in changed)
    # A NaN is never a valid convention.
    lost = wrong if finite[0] == finite[1] or by_precision else (not finite[0], not finite[1])
    absorbed = not (by_precision or forward) and all(_is_absorbed(old, new, n) for n in changed)
    return Difference(
        *sided(lost), error, _agree(wrong, right), by_precision, forward, finite, absorbed=absorbed
    )
