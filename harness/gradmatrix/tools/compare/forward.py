"""What happened before the gradients: whether inputs were equal, and outputs and losses too."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from gradmatrix.runner.sketches import relative_distance
from gradmatrix.tools.compare.gaps import Group
from gradmatrix.tools.compare.recording import Recording, Traced

_INPUT_LIMIT = 1e-5


@dataclass(frozen=True)
class Forward:
    """Whether the outputs or the losses of two runs differed, and where first."""

    differed: bool | None
    """None if the runs have no output or loss in common."""
    where: str = ""
    """The first module whose output differed, or the loss."""
    error: float = 0.0


@dataclass(frozen=True)
class Prelude:
    """How two runs compare in their inputs, random draws and outputs, up to one step."""

    forward: Forward
    unequal_input: str = ""
    """One that differed before any output did."""
    unequal_draws: str = ""
    """A kind of draw that both runs make, but not equally often."""
    one_sided_draws: str = ""
    stray: str = ""
    """Where torch drew random numbers that could not be replaced."""


def _numbered(entries: Sequence[Traced]) -> Iterator[tuple[tuple[str, int], Traced]]:
    seen: Counter[str] = Counter()
    for entry in entries:
        if entry.kind in ("input", "output"):
            seen[entry.name] += 1
            yield (entry.name, seen[entry.name]), entry


def _pairs(ones: Sequence[Traced], others: Sequence[Traced]) -> Iterator[tuple[Traced, float]]:
    theirs = dict(_numbered(others))
    for key, one in _numbered(ones):
        other = theirs.get(key)
        if not (other and other.value and one.value):
            continue
        # A library may lay out a module's output differently on each release.
        if one.kind == "input" or one.value.size == other.value.size:
            yield one, relative_distance(one.value, other.value)
    # A fix may reorder its backward calls, but one that merges them has other losses.
    losses, candidates = ([e for e in each if e.kind == "loss"] for each in (ones, others))
    if len(losses) == len(candidates):
        for n, one in enumerate(losses):
            nearby = candidates[max(0, n - 8) : n + 8]
            yield one, min(relative_distance(one.value, other.value) for other in nearby)


def _draws(entries: Sequence[Traced]) -> Counter[str]:
    return Counter(entry.name for entry in entries if entry.kind == "draw")


def prelude(first: Recording, second: Recording, until: Group, limit: float) -> Prelude:
    """Everything up to the optimizer step `until`."""
    forward, compared = None, False
    unequal_input = unequal_draws = one_sided = stray = ""
    for steps_done in range(until.steps_done + 1):
        ones, others = first.trace(steps_done), second.trace(steps_done)
        if steps_done == until.steps_done:
            ones = [entry for entry in ones if entry.time <= until.times[0]]
            others = [entry for entry in others if entry.time <= until.times[1]]
        stray = stray or next((e.name for e in (*ones, *others) if e.kind == "stray"), "")
        ours, theirs = _draws(ones), _draws(others)
        for what in sorted(ours | theirs):
            if ours[what] != theirs[what]:
                text = f"{what}: {ours[what]} against {theirs[what]}"
                if ours[what] and theirs[what]:
                    unequal_draws = unequal_draws or text
                elif what != "randint of 1":  # a sampler's seed, drawn by newer releases only
                    one_sided = one_sided or text
        for entry, error in sorted(_pairs(ones, others), key=lambda pair: pair[0].time):
            if forward:
                break
            if entry.kind == "input":
                # Data that was prepared in float32 differs by its rounding, whatever the model's.
                if error > max(limit, _INPUT_LIMIT):
                    unequal_input = unequal_input or entry.name
            elif error > limit:
                forward = Forward(True, entry.name, error)
            else:
                compared = True
    forward = forward or Forward(False if compared else None)
    return Prelude(forward, unequal_input, unequal_draws, one_sided, stray)
