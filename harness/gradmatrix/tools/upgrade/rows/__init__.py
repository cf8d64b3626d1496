"""What an upgrade's answer is made of. Cases, operators and calls all become rows in sections.

Each kind's module builds its rows and its JSON. The terminal, Markdown and JUnit see only rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from gradmatrix.report.terminal import Detail
from gradmatrix.results.changes import Group
from gradmatrix.scan.project import Place
from gradmatrix.worker.observe.places import Line


class Story(NamedTuple):
    """One change, which is also one test in JUnit."""

    name: str
    text: str
    blocks: bool
    """Whether it fails the check."""


@dataclass(frozen=True)
class Row:
    """The changes of one case, operator or call that fall in one group."""

    name: str
    brief: str
    """What stands for the stories where the row gets only one line."""
    places: Sequence[Place | Line] = ()
    group: Group = Group.OTHER
    stories: Sequence[Story] = ()
    details: Sequence[Detail] = ()
    title: str = ""


@dataclass(frozen=True)
class Section:
    """Rows under one heading. Neighbouring sections that have the same `part` share that title."""

    part: str
    heading: str
    in_full: Sequence[Row] = ()
    listed: Sequence[Row] = ()
    left_out: int = 0
    is_aside: bool = False
    """Whether Markdown folds its part away."""


def listing(part: str, rows: Sequence[Row], most: int | None) -> list[Section]:
    """A section with a line for each of the first rows, or no section if there are none."""
    shown = rows[:most]
    return [Section(part, "", listed=shown, left_out=len(rows) - len(shown))] if rows else []
