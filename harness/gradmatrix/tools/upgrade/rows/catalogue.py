"""What the rows and the JSON of changed cases and of changed operators have in common."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby
from typing import Any, TypeVar

from gradmatrix.report import table
from gradmatrix.results.changes import REGRESSIONS, Change, Group
from gradmatrix.tools.upgrade.operators import Shift
from gradmatrix.tools.upgrade.review import Reach, Review

T = TypeVar("T", Change, Shift)

HEADINGS = {
    Group.NOW_WRONG: "Now silently wrong: mend these before you switch",
    Group.NOW_FAILS: "Now raises, crashes or leaks",
    Group.CONVENTION: "A convention changed: another valid gradient, or a known limit of torch",
    Group.WAS_WRONG: "Was silently wrong, now raises or is right: your old results are suspect",
    Group.NEW_WARNING: "New warnings",
    Group.OTHER: "Mended, or failing in another way",
}
SECTIONS = {
    Reach.ALL: "May apply to this project",
    Reach.PART: "Less likely: the source alone cannot tell",
    Reach.NONE: "No use was found, though a library that you call may have one",
}


def entries(review: Review, changes: Iterable[T], rank: Callable[[T], object]) -> list[list[T]]:
    """The changes of each case or operator in each group. An entry's first change stands for it.

    What may apply comes first, then the worst group, and then the lowest `rank`.
    """
    grouped = defaultdict(list)
    for change in changes:
        grouped[change.case, change.group].append(change)
    found = (sorted(entry, key=review.reach) for entry in grouped.values())
    return sorted(found, key=lambda e: (review.reach(e[0]), e[0].group.rank, rank(e[0])))


def by_section(
    review: Review, ordered: list[list[T]], hidden_too: bool
) -> Iterator[tuple[tuple[Reach, Group], Iterator[list[T]]]]:
    """`hidden_too` keeps the entries of which no use was found."""
    shown = (entry for entry in ordered if hidden_too or any(map(review.is_shown, entry)))
    return groupby(shown, lambda entry: (review.reach(entry[0]), entry[0].group))


def story(review: Review, change: Change | Shift) -> str:
    """Such as `ok -> raises in 1.7 -> warns in 1.8`."""
    steps = (f"{s.verdict} {table.when(s.old, s.new, review.releases)}" for s in change.steps)
    return " -> ".join([str(change.verdicts[0]), *steps]) + review.if_accepted(change)


def story_fields(review: Review, change: Change | Shift) -> dict[str, Any]:
    return {
        "old": change.verdicts[0],
        "new": change.verdicts[1],
        "release": change.steps[-1].release,
        "accepted": review.is_accepted(change),
        "blocks": review.blocks(change),
        "steps": [{"torch": step.new.torch, "verdict": step.verdict} for step in change.steps],
    }


def section_fields(review: Review, change: Change | Shift) -> dict[str, Any]:
    return {
        "group": change.group,
        "regression": change.group in REGRESSIONS,
        "may_apply": review.reach(change) is Reach.ALL if review.scan else None,
        "places": review.places(change),
    }
