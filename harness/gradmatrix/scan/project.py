"""Where a project has the pattern that fails in each case, and in each spot of the sweep."""

from __future__ import annotations

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from gradmatrix.corpus.case import Case
from gradmatrix.credentials import hidden
from gradmatrix.errors import GradmatrixError
from gradmatrix.results.timelines import Spot
from gradmatrix.scan import files, patterns, spots
from gradmatrix.scan.files import Unreadable
from gradmatrix.scan.matching import Found, Level, Matcher
from gradmatrix.scan.modules import Modules
from gradmatrix.scan.patterns import Pattern
from gradmatrix.scan.uses import Reader


@dataclass(frozen=True, order=True)
class Place:
    """A line of the project's source."""

    file: str
    cell: int | None
    """The cell of a notebook, counted from 1. `line` then counts from the top of that cell."""
    line: int
    source: str

    def __str__(self) -> str:
        return f"{self.file}{f':cell {self.cell}' if self.cell else ''}:{self.line}"


@dataclass(frozen=True)
class Scan:
    """What a project's source shows of the cases and operators that were looked for."""

    hits: dict[str, list[Place]]
    """The lines that show the pattern that fails, for each case or spot."""
    partial: dict[str, list[Place]]
    """The same, for those that the source neither shows nor rules out."""
    files: int
    """How many were scanned in full."""
    unreadable: list[Unreadable]
    sought: set[str]
    """The cases and operators that were looked for."""


_Places = dict[Path, dict[Place, Level]]


def _survey(roots: Iterable[Path], unreadable: list[Unreadable]) -> Modules:
    """The first pass keeps only imports, so that no more than one file's uses are ever held."""
    project = Modules()
    for root in roots:
        if not root.exists():
            raise GradmatrixError(f"there is no file or folder {root}. Check the path.")
        for path in files.walk(root, unreadable):
            if path not in project.aliases:
                project.add(path, list(files.units(path, unreadable)))
    return project


def _matchers(
    project: Modules, ran: Mapping[str, Collection[int]] | None
) -> Iterator[tuple[Path, Matcher]]:
    executed = {os.path.realpath(file): set(lines) for file, lines in (ran or {}).items()}
    for path, aliases in project.aliases.items():
        lines = None if ran is None else executed.get(os.path.realpath(path), set())
        if lines == set() or not (units := list(files.units(path, []))):
            continue
        yield path, Matcher(Reader(aliases, project).read(units), aliases, lines)


def _note(places: _Places, path: Path, found: Found) -> None:
    for use, level in found.items():
        source = hidden(use.scope.unit.lines[use.line - 1][:2000].strip())[:400]
        place = Place(str(path), use.scope.unit.cell, use.line, source)
        here = places.setdefault(path, {})
        here[place] = max(level, here.get(place, level))


def _support(entry: Pattern, places: _Places, project: Modules) -> dict[Path, Level]:
    """How well a later entry is met, as each file sees it."""
    if entry.is_needed and not places:
        return defaultdict(lambda: Level.NO)
    sure = [path for path, found in places.items() if Level.YES in found.values()]
    return defaultdict(lambda: Level.MAYBE, dict.fromkeys(project.together(sure), Level.YES))


def scan(
    paths: Iterable[Path],
    cases: Sequence[Case],
    swept: Iterable[Spot] = (),
    ran: Mapping[str, Collection[int]] | None = None,
) -> Scan:
    """`paths` are files and folders. A file that cannot be parsed is listed, and is not fatal.

    `ran` has the lines that a real run executed, by absolute path. Other statements do not count.
    """
    first: dict[str, Pattern] = {}
    later: dict[str, list[Pattern]] = {}
    for case in (case for case in cases if case.hints.apis):
        entries = [patterns.parse(entry, case.id) for entry in case.hints.apis]
        first[case.id], *later[case.id] = entries
    by_operator = defaultdict(list)
    for spot in dict.fromkeys(swept):
        by_operator[spot.operator].append(spot)
        later[spot.id] = spots.needs(spot)
    others: dict[Pattern, _Places] = {entry: {} for each in later.values() for entry in each}

    unreadable: list[Unreadable] = []
    project = _survey(paths, unreadable)
    places: dict[str, _Places] = defaultdict(dict)
    for path, matcher in _matchers(project, ran):
        for name, entry in first.items():
            _note(places[name], path, matcher.find(entry))
        for entry, found in others.items():
            _note(found, path, matcher.find(entry))
        for operator, its_spots in by_operator.items():
            for spot, uses in spots.find(operator, its_spots, matcher):
                _note(places[spot.id], path, uses)

    support = {entry: _support(entry, found, project) for entry, found in others.items()}
    whole = {str(path) for path in project.aliases} - {each.file for each in unreadable}
    result = Scan({}, {}, len(whole), unreadable, set(later))
    for name, by_file in places.items():
        levels = defaultdict(list)
        for path, here in by_file.items():
            most = min((support[entry][path] for entry in later[name]), default=Level.YES)
            for place, level in here.items():
                levels[min(level, most)].append(place)
        if best := max(levels, default=Level.NO):
            (result.hits if best is Level.YES else result.partial)[name] = sorted(levels[best])
    return result
