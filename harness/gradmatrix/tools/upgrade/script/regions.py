"""A script's compiled code on both sides, each held to eager mode on that side."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from gradmatrix.runner import compiled
from gradmatrix.runner.compiled import Examined, Launch
from gradmatrix.runner.scripts import Ending, Outcome, line_at
from gradmatrix.worker.compiled.account import Difference, Way
from gradmatrix.worker.observe.places import Line
from gradmatrix.worker.script.unchecked import Part


@dataclass(frozen=True)
class Regions:
    """What differs from eager mode on only the old side, only the new, and on both."""

    graphs: int = 0
    """How many were checked on the new side."""
    old: list[Difference] = field(default_factory=list)
    new: list[Difference] = field(default_factory=list)
    both: list[Difference] = field(default_factory=list)
    unchecked: list[Part] = field(default_factory=list)


def place_of(difference: Difference) -> Line | None:
    return line_at(*difference.at[0]) if difference.at else None


def examined(torch: str, first: Outcome, launch: Launch) -> Examined:
    """`first` is the run of the script as it is written."""
    report = compiled.report_of(first)
    more = compiled.beyond_graphs(first, lambda: launch({"way": Way.EAGER}), launch)
    parts = [*report.unchecked, *more.unchecked]
    if first.error or first.ending is Ending.TIMEOUT:
        why = "failed" if first.error else "ran out of time"
        parts.append(Part(f"The rest of the compiled code, since the script {why} there."))
    named = [replace(part, what=f"On torch {torch}: {part.what}") for part in parts]
    # Code that is compiled again, as for another batch size, shows its fault once more.
    by_line = {each.at[:1]: each for each in reversed([*report.differences, *more.differences])}
    return Examined(list(reversed(by_line.values())), named)


def _is_among(one: Difference, others: Sequence[Difference]) -> bool:
    """One fault may be narrowed down to more lines on one release than on another."""
    lines = [{where[:1] for where in each.lines or (each.call,)} for each in (one, *others)]
    return any(lines[0] & each for each in lines[1:])


def between(old: Examined, new: Examined, graphs: int) -> Regions:
    return Regions(
        graphs,
        [each for each in old.differences if not _is_among(each, new.differences)],
        [each for each in new.differences if not _is_among(each, old.differences)],
        [each for each in new.differences if _is_among(each, old.differences)],
        [*old.unchecked, *new.unchecked],
    )
